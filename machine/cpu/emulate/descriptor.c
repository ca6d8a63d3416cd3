#include "machine/cpu/emulate/descriptor.h"

#include "machine/cpu/mmu.h"

#define TYPE_BYTE_OFFSET 5
#define ATTRIBUTE_MASK 0xf0ffu

/* Finds the first `size` bytes of a descriptor. False if they are not all within its table. */
static bool locate(const struct cpu *cpu, uint16_t selector, unsigned size, gva_t *address)
{
    uint32_t offset = selector & ~(SELECTOR_RPL | SELECTOR_IN_LDT);
    bool in_ldt = selector & SELECTOR_IN_LDT;
    *address = (in_ldt ? cpu->ldt.base : cpu->gdt.base) + offset;
    /* An absent LDT has a limit of 0. */
    return offset + size - 1 <= (in_ldt ? cpu->ldt.limit : cpu->gdt.limit);
}

/* SDM volume 3, "Segment Descriptors". */
static struct segment unpack(uint16_t selector, uint64_t descriptor)
{
    struct segment segment = {
        .base = ((descriptor >> 16) & 0xffffff) | ((descriptor >> 32) & 0xff000000),
        .limit = (descriptor & 0xffff) | ((descriptor >> 32) & 0xf0000),
        .selector = selector,
        .attributes = (descriptor >> 40) & ATTRIBUTE_MASK,
    };
    if (segment.attributes & SEGMENT_GRANULAR) {
        segment.limit = (segment.limit << GUEST_PAGE_SHIFT) | (GUEST_PAGE_SIZE - 1);
    }
    return segment;
}

bool descriptor_find(struct cpu *cpu, uint16_t selector, struct segment *segment)
{
    gva_t address;
    if (selector_is_null(selector) || !locate(cpu, selector, DESCRIPTOR_SIZE, &address)) {
        return false;
    }
    uint64_t descriptor;
    mmu_read(cpu, address, &descriptor, sizeof(descriptor), PRIVILEGE_KERNEL);
    *segment = unpack(selector, descriptor);
    return true;
}

struct segment descriptor_read(struct cpu *cpu, uint16_t selector)
{
    struct segment segment;
    selector_require(cpu, descriptor_find(cpu, selector, &segment), VECTOR_GP, selector);
    return segment;
}

/* In long mode a second slot, whose type must be 0, holds the upper half of the base. */
static gva_t read_upper_base(struct cpu *cpu, uint16_t selector)
{
    gva_t address;
    selector_require(cpu, locate(cpu, selector, 2 * DESCRIPTOR_SIZE, &address), VECTOR_GP,
                     selector);
    uint64_t upper;
    mmu_read(cpu, address + DESCRIPTOR_SIZE, &upper, sizeof(upper), PRIVILEGE_KERNEL);
    gva_t base = upper << 32;
    bool is_valid = descriptor_is_system(unpack(0, upper).attributes, 0) && is_canonical(base);
    selector_require(cpu, is_valid, VECTOR_GP, selector);
    return base;
}

struct segment descriptor_read_system(struct cpu *cpu, uint16_t selector, enum system_type type)
{
    selector_require(cpu, !(selector & SELECTOR_IN_LDT), VECTOR_GP, selector);
    struct segment segment = descriptor_read(cpu, selector);
    selector_require(cpu, descriptor_is_system(segment.attributes, type), VECTOR_GP, selector);
    selector_require(cpu, segment.attributes & SEGMENT_PRESENT, VECTOR_NP, selector);
    if (cpu->efer & EFER_LMA) {
        segment.base |= read_upper_base(cpu, selector);
    }
    return segment;
}

void descriptor_mark(struct cpu *cpu, struct segment *segment, uint16_t bits)
{
    gva_t address;
    if ((segment->attributes & bits) != bits &&
        locate(cpu, segment->selector, DESCRIPTOR_SIZE, &address)) {
        segment->attributes |= bits;
        uint8_t type_byte = segment->attributes;
        mmu_write(cpu, address + TYPE_BYTE_OFFSET, &type_byte, 1, PRIVILEGE_KERNEL);
    }
}

bool descriptor_is_visible(const struct cpu *cpu, const struct segment *segment)
{
    unsigned dpl = descriptor_dpl(segment->attributes);
    return descriptor_is_conforming(segment->attributes) ||
           (cpu->cpl <= dpl && selector_rpl(segment->selector) <= dpl);
}

struct segment descriptor_load_data(struct cpu *cpu, uint16_t selector)
{
    if (selector_is_null(selector)) {
        return (struct segment){.selector = selector};
    }
    struct segment segment = descriptor_read(cpu, selector);
    bool is_valid =
        descriptor_is_readable(segment.attributes) && descriptor_is_visible(cpu, &segment);
    selector_require(cpu, is_valid, VECTOR_GP, selector);
    selector_require(cpu, segment.attributes & SEGMENT_PRESENT, VECTOR_NP, selector);
    descriptor_mark(cpu, &segment, SEGMENT_ACCESSED);
    return segment;
}

struct segment descriptor_load_stack(struct cpu *cpu, uint16_t selector, unsigned cpl,
                                     bool in_64bit_mode)
{
    selector_require(cpu, selector_rpl(selector) == cpl, VECTOR_GP, selector);
    if (selector_is_null(selector) && in_64bit_mode && cpl < 3) {
        return (struct segment){.selector = selector};
    }
    struct segment segment = descriptor_read(cpu, selector);
    bool is_valid =
        descriptor_is_writable(segment.attributes) && descriptor_dpl(segment.attributes) == cpl;
    selector_require(cpu, is_valid, VECTOR_GP, selector);
    selector_require(cpu, segment.attributes & SEGMENT_PRESENT, VECTOR_SS, selector);
    descriptor_mark(cpu, &segment, SEGMENT_ACCESSED);
    return segment;
}
