/* Pushes, pops and stack frames. */
#include "machine/cpu/emulate/handlers.h"
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/emulate/stack.h"

#define LEGACY_GPR_COUNT 8
#define NESTING_LEVELS 32

void emulate_push(struct cpu *cpu, const struct insn *insn)
{
    stack_push(cpu, insn->operand_size, operand_read(cpu, insn, 0));
}

void emulate_pop(struct cpu *cpu, const struct insn *insn)
{
    unsigned size = insn->operand_size;
    uint64_t value = stack_peek(cpu, size);
    uint64_t old_rsp = cpu->gpr[RSP];
    stack_drop(cpu, size);
    if (insn->operands[0].kind != OPERAND_MEMORY) {
        operand_write(cpu, insn, 0, value);
        return;
    }
    /* The destination is addressed with the new stack pointer, but a fault must see the old. */
    uint64_t offset = operand_offset(cpu, insn);
    cpu->gpr[RSP] = old_rsp;
    segment_write(cpu, insn->memory.segment, offset, &value, size);
    stack_drop(cpu, size);
}

void emulate_pusha(struct cpu *cpu, const struct insn *insn)
{
    uint64_t items[LEGACY_GPR_COUNT];
    for (unsigned reg = RAX; reg <= RDI; reg++) {
        items[RDI - reg] = cpu->gpr[reg];
    }
    stack_push_items(cpu, insn->operand_size, items, LEGACY_GPR_COUNT);
}

void emulate_popa(struct cpu *cpu, const struct insn *insn)
{
    uint64_t items[LEGACY_GPR_COUNT];
    stack_read(cpu, cpu->gpr[RSP], insn->operand_size, items, LEGACY_GPR_COUNT);
    for (unsigned reg = RAX; reg <= RDI; reg++) {
        if (reg != RSP) {
            gpr_write(cpu, reg, insn->operand_size, items[RDI - reg]);
        }
    }
    stack_drop(cpu, (uint64_t)LEGACY_GPR_COUNT * insn->operand_size);
}

/* Raises any fault that enter would meet, so that it writes all of its frame or nothing. */
static void probe_frame(struct cpu *cpu, uint64_t size, uint64_t level, uint64_t locals)
{
    uint64_t rsp = cpu->gpr[RSP];
    for (uint64_t i = 0; i <= level; i++) {
        if (i > 0 && i < level) {
            uint64_t offset = stack_wrap(cpu, cpu->gpr[RBP] - i * size);
            segment_check_alignment(cpu, segment_add_base(cpu, SEG_SS, offset), size);
            segment_probe(cpu, SEG_SS, offset, size, ACCESS_READ);
        }
        rsp -= size;
        segment_probe(cpu, SEG_SS, stack_wrap(cpu, rsp), size, ACCESS_WRITE);
    }
    /* Processors also check that the final top of the stack can be written. */
    segment_probe(cpu, SEG_SS, stack_wrap(cpu, rsp - locals), size, ACCESS_WRITE);
}

void emulate_enter(struct cpu *cpu, const struct insn *insn)
{
    unsigned size = insn->operand_size;
    uint64_t locals = (uint16_t)insn->immediate[0];
    uint64_t level = insn->immediate[1] % NESTING_LEVELS;
    probe_frame(cpu, size, level, locals);

    stack_push(cpu, size, cpu->gpr[RBP]);
    uint64_t frame = cpu->gpr[RSP];
    /* One at a time, because the new frame may overlap the pointers that it copies. */
    for (uint64_t i = 1; i < level; i++) {
        uint64_t outer_frame;
        stack_read(cpu, cpu->gpr[RBP] - i * size, size, &outer_frame, 1);
        stack_push(cpu, size, outer_frame);
    }
    if (level > 0) {
        stack_push(cpu, size, frame);
    }
    gpr_write(cpu, RBP, size, frame);
    stack_set_pointer(cpu, cpu->gpr[RSP] - locals);
}

void emulate_leave(struct cpu *cpu, const struct insn *insn)
{
    uint64_t outer_frame;
    stack_read(cpu, cpu->gpr[RBP], insn->operand_size, &outer_frame, 1);
    stack_set_pointer(cpu, cpu->gpr[RBP] + insn->operand_size);
    gpr_write(cpu, RBP, insn->operand_size, outer_frame);
}
