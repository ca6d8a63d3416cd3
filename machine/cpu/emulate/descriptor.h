/* Selectors, and the descriptors that they name in the GDT and the LDT. */
#pragma once

#include "machine/cpu/state.h"

#define SELECTOR_RPL 3u
#define SELECTOR_IN_LDT 4u
#define DESCRIPTOR_SIZE 8

/* SEGMENT_TYPE of the descriptors without SEGMENT_NOT_SYSTEM that long mode knows. */
enum system_type {
    SYSTEM_LDT = 2,
    SYSTEM_TSS = 9,
    SYSTEM_BUSY_TSS = 11,
    SYSTEM_CALL_GATE = 12,
    SYSTEM_INTERRUPT_GATE = 14,
    SYSTEM_TRAP_GATE = 15,
};

/* An entry of the IDT. */
struct gate {
    uint16_t offset_low;
    uint16_t selector;
    uint8_t stack;
    uint8_t attributes;
    uint16_t offset_middle;
    uint32_t offset_high;
    uint32_t reserved;
};

static inline unsigned selector_rpl(uint16_t selector)
{
    return selector & SELECTOR_RPL;
}

static inline uint16_t selector_with_rpl(uint16_t selector, unsigned rpl)
{
    return (selector & ~SELECTOR_RPL) | rpl;
}

static inline bool selector_is_null(uint16_t selector)
{
    return selector_with_rpl(selector, 0) == 0;
}

static inline unsigned descriptor_dpl(uint16_t attributes)
{
    return (attributes >> SEGMENT_DPL_SHIFT) & 3;
}

static inline bool descriptor_is_system(uint16_t attributes, enum system_type type)
{
    return (attributes & (SEGMENT_NOT_SYSTEM | SEGMENT_TYPE)) == type;
}

static inline bool descriptor_is_code(uint16_t attributes)
{
    return (attributes & SEGMENT_NOT_SYSTEM) && (attributes & SEGMENT_CODE);
}

static inline bool descriptor_is_conforming(uint16_t attributes)
{
    return descriptor_is_code(attributes) && (attributes & SEGMENT_CONFORMING);
}

static inline bool descriptor_is_readable(uint16_t attributes)
{
    return (attributes & SEGMENT_NOT_SYSTEM) &&
           (!(attributes & SEGMENT_CODE) || (attributes & SEGMENT_READABLE));
}

static inline bool descriptor_is_writable(uint16_t attributes)
{
    return (attributes & SEGMENT_NOT_SYSTEM) && !(attributes & SEGMENT_CODE) &&
           (attributes & SEGMENT_WRITABLE);
}

/* The segments that syscall and its kin load without reading a table. */
static inline struct segment descriptor_flat(uint16_t selector, unsigned dpl, uint16_t attributes)
{
    attributes |= SEGMENT_ACCESSED | SEGMENT_NOT_SYSTEM | SEGMENT_PRESENT | SEGMENT_GRANULAR;
    attributes |= dpl << SEGMENT_DPL_SHIFT;
    return (struct segment){.limit = UINT32_MAX, .selector = selector, .attributes = attributes};
}

/* `width` is SEGMENT_LONG or SEGMENT_BIG. */
static inline struct segment descriptor_flat_code(uint16_t selector, unsigned dpl, uint16_t width)
{
    return descriptor_flat(selector, dpl, SEGMENT_CODE | SEGMENT_READABLE | width);
}

static inline struct segment descriptor_flat_data(uint16_t selector, unsigned dpl)
{
    return descriptor_flat(selector, dpl, SEGMENT_WRITABLE | SEGMENT_BIG);
}

/* Raises `vector` with `selector` as its error code, unless `condition` holds. */
static inline void selector_require(struct cpu *cpu, bool condition, enum vector vector,
                                    uint16_t selector)
{
    if (!condition) {
        cpu_raise(cpu, vector, selector_with_rpl(selector, 0));
    }
}

/* Reads a descriptor. False if the selector is null or beyond its table. Paging may fault. */
bool descriptor_find(struct cpu *cpu, uint16_t selector, struct segment *segment);

/* Likewise, but raises #GP. */
struct segment descriptor_read(struct cpu *cpu, uint16_t selector);

/* Reads the LDT or TSS descriptor `selector` from the GDT, with every check that loading makes. */
struct segment descriptor_read_system(struct cpu *cpu, uint16_t selector, enum system_type type);

/* Sets `bits` of the type, in `segment` and in its descriptor. */
void descriptor_mark(struct cpu *cpu, struct segment *segment, uint16_t bits);

/* Whether both the current privilege and the selector's may see `segment`. */
bool descriptor_is_visible(const struct cpu *cpu, const struct segment *segment);

/* What loading `selector` into a data segment register gives, after every check. */
struct segment descriptor_load_data(struct cpu *cpu, uint16_t selector);

/* The same for SS, as code of privilege `cpl` will use it. */
struct segment descriptor_load_stack(struct cpu *cpu, uint16_t selector, unsigned cpl,
                                     bool in_64bit_mode);
