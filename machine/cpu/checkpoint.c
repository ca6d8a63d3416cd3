/* Saving and restoring the CPU. */
#include "machine/cpu/mmu_engine.h"
#include "machine/cpu/observers.h"

#include <string.h>

size_t cpu_state_size(void)
{
    return offsetof(struct cpu, next_rip);
}

void cpu_save_state(const struct cpu *cpu, void *state)
{
    memcpy(state, cpu, cpu_state_size());
}

void cpu_forget_breakpoint_report(struct cpu *cpu)
{
    cpu->observers->reported_at = POSITION_END;
}

void cpu_restore_state(struct cpu *cpu, const void *state)
{
    memcpy(cpu, state, cpu_state_size());
    cpu->exit_requested = false;
    cpu_forget_breakpoint_report(cpu);
    cpu->observers->interrupt_reported_at = POSITION_END;
    cpu->observers->reported_cpl = cpu->cpl;
    mmu_paging_changed(cpu);
    mmu_debug_registers_changed(cpu);
}

void cpu_collect_written_pages(struct cpu *cpu, uint64_t *pages)
{
    tlb_collect_written(&cpu->mmu->tlb, pages);
}
