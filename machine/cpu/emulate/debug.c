/* The debug registers. The MMU and the run loop act on them. */
#include "machine/cpu/emulate/handlers.h"
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/mmu.h"

#define DR6_WRITABLE (DR6_HITS | DR6_BD | DR6_BS | DR6_BT)
#define DR7_WRITABLE 0xffff23ffu

/* Raises what an access to register `number` meets. Without CR4.DE, 4 and 5 stand for 6 and 7. */
static uint64_t *find_debug_register(struct cpu *cpu, unsigned number)
{
    bool is_alias = number == 4 || number == 5;
    require_enabled(cpu, number <= 7 && !(is_alias && (cpu->cr4 & CR4_DE)));
    require_ring0(cpu);
    if (cpu->dr7 & DR7_GD) {
        cpu->dr6 |= DR6_BD;
        cpu->dr7 &= ~DR7_GD;
        cpu_raise(cpu, VECTOR_DB, 0);
    }
    if (number < DEBUG_ADDRESS_COUNT) {
        return &cpu->dr[number];
    }
    return number % 2 == 0 ? &cpu->dr6 : &cpu->dr7;
}

void emulate_mov_from_debug(struct cpu *cpu, const struct insn *insn)
{
    operand_write(cpu, insn, 0, *find_debug_register(cpu, insn->operands[1].reg));
}

void emulate_mov_to_debug(struct cpu *cpu, const struct insn *insn)
{
    uint64_t *reg = find_debug_register(cpu, insn->operands[0].reg);
    uint64_t value = operand_read(cpu, insn, 1);
    if (reg == &cpu->dr6) {
        require(cpu, value <= UINT32_MAX);
        cpu->dr6 = (value & DR6_WRITABLE) | DR6_FIXED;
        return;
    }
    if (reg == &cpu->dr7) {
        require(cpu, value <= UINT32_MAX);
        value = (value & DR7_WRITABLE) | DR7_FIXED;
    }
    *reg = value;
    mmu_debug_registers_changed(cpu);
}
