#include "machine/cpu/emulate/flags.h"

#include "machine/cpu/emulate/handlers.h"
#include "machine/cpu/emulate/stack.h"

#define UNPRIVILEGED_FLAGS (FLAGS_STATUS | FLAG_TF | FLAG_DF | FLAG_NT | FLAG_AC | FLAG_ID)

uint64_t flags_of_result(uint64_t result, unsigned size)
{
    int64_t value = sign_extend(result, size);
    return (value == 0 ? FLAG_ZF : 0) | (value < 0 ? FLAG_SF : 0) |
           (__builtin_parity((uint8_t)result) ? 0 : FLAG_PF);
}

uint64_t flags_of_comparison(uint64_t left, uint64_t right, unsigned size)
{
    uint64_t result = left - right;
    bool borrows = (left & size_mask(size)) < (right & size_mask(size));
    bool overflows = sign_extend((left ^ right) & (left ^ result), size) < 0;
    return flags_of_result(result, size) | (borrows ? FLAG_CF : 0) | (overflows ? FLAG_OF : 0) |
           ((left ^ right ^ result) & FLAG_AF);
}

uint64_t flags_changeable(const struct cpu *cpu)
{
    return UNPRIVILEGED_FLAGS | (has_io_privilege(cpu) ? FLAG_IF : 0) |
           (cpu->cpl == 0 ? FLAG_IOPL : 0);
}

void emulate_cli(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    require(cpu, has_io_privilege(cpu));
    cpu->rflags &= ~FLAG_IF;
}

void emulate_sti(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    require(cpu, has_io_privilege(cpu));
    if (!(cpu->rflags & FLAG_IF)) {
        cpu->rflags |= FLAG_IF;
        cpu->interrupt_shadow = true;
    }
}

void emulate_clac_stac(struct cpu *cpu, const struct insn *insn)
{
    require_enabled(cpu, cpu->cpl == 0);
    flags_assign(cpu, FLAG_AC, insn->mnemonic == ZYDIS_MNEMONIC_STAC ? FLAG_AC : 0);
}

void emulate_pushf(struct cpu *cpu, const struct insn *insn)
{
    stack_push(cpu, insn->operand_size, cpu->rflags & ~FLAG_RF);
}

void emulate_popf(struct cpu *cpu, const struct insn *insn)
{
    uint64_t flags = stack_peek(cpu, insn->operand_size);
    stack_drop(cpu, insn->operand_size);
    flags_assign(cpu, flags_changeable(cpu) & size_mask(insn->operand_size), flags);
}
