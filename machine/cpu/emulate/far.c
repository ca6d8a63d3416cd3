/* Far control transfers. There are no call gates and no tasks: their descriptors raise #GP. */
#include "machine/cpu/emulate/far.h"

#include "machine/cpu/emulate/descriptor.h"
#include "machine/cpu/emulate/flags.h"
#include "machine/cpu/emulate/handlers.h"
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/emulate/stack.h"

#define FAR_POINTER_ITEMS 2

enum iret_item {
    IRET_RIP,
    IRET_CS,
    IRET_RFLAGS,
    IRET_RSP,
    IRET_SS,
    IRET_ITEM_COUNT,
};

/* Where a far transfer leads. The RPL of `code` is the new privilege. */
struct destination {
    struct segment code;
    gva_t rip;
    struct segment stack;
    uint64_t rsp;
};

struct far_pointer far_pointer_read(struct cpu *cpu, const struct insn *insn, unsigned index)
{
    struct far_pointer pointer = {0};
    size_t size = insn->operand_size;
    if (insn->operands[index].kind != OPERAND_MEMORY) {
        pointer.offset = insn->immediate[0] & size_mask(size);
        pointer.selector = insn->immediate[1];
        return pointer;
    }
    uint64_t offset = operand_offset(cpu, insn);
    segment_read(cpu, insn->memory.segment, offset, &pointer.offset, size);
    segment_read(cpu, insn->memory.segment, offset + size, &pointer.selector,
                 sizeof(pointer.selector));
    return pointer;
}

static bool is_64bit_code(const struct cpu *cpu, const struct segment *code)
{
    return (cpu->efer & EFER_LMA) && (code->attributes & SEGMENT_LONG);
}

/* Checks that code of privilege `cpl` can run at `target`. The stack stays as it is. */
static struct destination find_destination(struct cpu *cpu, struct far_pointer target, unsigned cpl)
{
    struct segment code = descriptor_read(cpu, target.selector);
    unsigned dpl = descriptor_dpl(code.attributes);
    bool is_64bit = is_64bit_code(cpu, &code);
    bool is_allowed = descriptor_is_conforming(code.attributes)
                          ? dpl <= cpl
                          : dpl == cpl && selector_rpl(target.selector) <= cpl;
    bool is_valid =
        descriptor_is_code(code.attributes) && !(is_64bit && (code.attributes & SEGMENT_BIG));
    selector_require(cpu, is_valid && is_allowed, VECTOR_GP, target.selector);
    selector_require(cpu, code.attributes & SEGMENT_PRESENT, VECTOR_NP, target.selector);
    gva_t rip = is_64bit ? target.offset : (uint32_t)target.offset;
    require(cpu, is_64bit ? is_canonical(rip) : rip <= code.limit);
    descriptor_mark(cpu, &code, SEGMENT_ACCESSED);
    code.selector = selector_with_rpl(code.selector, cpl);
    return (struct destination){code, rip, cpu->segments[SEG_SS], cpu->gpr[RSP]};
}

static struct destination find_return_destination(struct cpu *cpu, uint64_t rip, uint16_t selector)
{
    selector_require(cpu, selector_rpl(selector) >= cpu->cpl, VECTOR_GP, selector);
    return find_destination(cpu, (struct far_pointer){rip, selector}, selector_rpl(selector));
}

static void switch_stack(struct cpu *cpu, struct destination *destination, uint64_t rsp,
                         uint16_t selector)
{
    destination->stack =
        descriptor_load_stack(cpu, selector, selector_rpl(destination->code.selector),
                              is_64bit_code(cpu, &destination->code));
    destination->rsp = rsp;
}

/* An outer ring must not keep an inner ring's data segments. The bases stay, as on Intel's. */
static void drop_privileged_segments(struct cpu *cpu)
{
    static const enum segment_register data_registers[] = {SEG_ES, SEG_DS, SEG_FS, SEG_GS};
    for (size_t i = 0; i < ARRAY_SIZE(data_registers); i++) {
        struct segment *segment = &cpu->segments[data_registers[i]];
        if (descriptor_dpl(segment->attributes) < cpu->cpl &&
            !descriptor_is_conforming(segment->attributes)) {
            *segment = (struct segment){.base = segment->base};
        }
    }
}

static bool changes_privilege(const struct cpu *cpu, uint16_t code_selector)
{
    return selector_rpl(code_selector) != cpu->cpl;
}

static void transfer(struct cpu *cpu, const struct destination *destination)
{
    cpu->segments[SEG_CS] = destination->code;
    cpu->segments[SEG_SS] = destination->stack;
    stack_set_pointer(cpu, destination->rsp);
    if (changes_privilege(cpu, destination->code.selector)) {
        cpu->cpl = selector_rpl(destination->code.selector);
        drop_privileged_segments(cpu);
    }
    cpu_branch(cpu, destination->rip);
}

/* Unlike a return, this keeps the upper half of RSP, which 32-bit code does not see. */
static void jump(struct cpu *cpu, const struct destination *destination)
{
    cpu->segments[SEG_CS] = destination->code;
    cpu_branch(cpu, destination->rip);
}

void emulate_far_jmp(struct cpu *cpu, const struct insn *insn)
{
    struct destination target = find_destination(cpu, far_pointer_read(cpu, insn, 0), cpu->cpl);
    jump(cpu, &target);
}

void emulate_far_call(struct cpu *cpu, const struct insn *insn)
{
    struct destination target = find_destination(cpu, far_pointer_read(cpu, insn, 0), cpu->cpl);
    uint64_t items[FAR_POINTER_ITEMS] = {cpu->next_rip, cpu->segments[SEG_CS].selector};
    stack_push_items(cpu, insn->operand_size, items, FAR_POINTER_ITEMS);
    jump(cpu, &target);
}

void emulate_far_ret(struct cpu *cpu, const struct insn *insn)
{
    unsigned size = insn->operand_size;
    uint16_t arguments = insn->operand_count > 0 ? insn->immediate[0] : 0;
    uint64_t items[FAR_POINTER_ITEMS];
    stack_read(cpu, cpu->gpr[RSP], size, items, FAR_POINTER_ITEMS);
    struct destination caller = find_return_destination(cpu, items[0], items[1]);
    caller.rsp = stack_wrap(cpu, caller.rsp + (uint64_t)FAR_POINTER_ITEMS * size + arguments);
    if (changes_privilege(cpu, caller.code.selector)) {
        stack_read(cpu, caller.rsp, size, items, FAR_POINTER_ITEMS);
        switch_stack(cpu, &caller, items[0] + arguments, items[1]);
    }
    transfer(cpu, &caller);
}

void emulate_iret(struct cpu *cpu, const struct insn *insn)
{
    /* Even an iret that faults unblocks NMIs. */
    cpu->nmi_blocked = false;
    require(cpu, !(cpu->rflags & FLAG_NT));

    /* 32-bit code pops a stack pointer only when it returns to an outer ring. */
    unsigned size = insn->operand_size;
    unsigned count = insn->in_64bit_mode ? IRET_ITEM_COUNT : IRET_RSP;
    uint64_t items[IRET_ITEM_COUNT];
    stack_read(cpu, cpu->gpr[RSP], size, items, count);
    if (count < IRET_ITEM_COUNT && changes_privilege(cpu, items[IRET_CS])) {
        count = IRET_ITEM_COUNT;
        stack_read(cpu, cpu->gpr[RSP], size, items, count);
    }

    struct destination origin = find_return_destination(cpu, items[IRET_RIP], items[IRET_CS]);
    if (count == IRET_ITEM_COUNT) {
        switch_stack(cpu, &origin, items[IRET_RSP], items[IRET_SS]);
    } else {
        origin.rsp = stack_wrap(cpu, origin.rsp + (uint64_t)count * size);
    }
    uint64_t loaded = flags_changeable(cpu) | (cpu->cpl == 0 ? FLAG_VIF | FLAG_VIP : 0);
    flags_assign(cpu, (loaded & size_mask(size)) | FLAG_RF, items[IRET_RFLAGS]);
    transfer(cpu, &origin);
}
