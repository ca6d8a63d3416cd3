/* The CPU's side of cpu_audit(). Events gather here until the run loop reports them. */
#pragma once

#include "machine/cpu/mmu_engine.h"
#include "machine/cpu/observers.h"

/* Whether the next instruction may lie in a frame that has not been reported since it changed. */
bool audit_finds_new_code(const struct cpu *cpu);

/* For engines, which must then return to the run loop. */
static inline bool audit_precedes_fetch(const struct cpu *cpu)
{
    return cpu->observers->auditors && cpu->cpl == 3 && audit_finds_new_code(cpu);
}

/* For the run loop: says whether there is an event to report. */
bool audit_report_new_code(struct cpu *cpu);

/* Call before the register changes. */
void audit_note_entry(struct cpu *cpu, const char *name, uint64_t old_value, uint64_t new_value);
