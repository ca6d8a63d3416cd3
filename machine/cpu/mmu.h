/*
 * Guest memory as instructions see it: paging, a coherent TLB, and watchpoints.
 *
 * The TLB never holds anything that a fresh walk would not give, so invlpg and reloading CR3 have
 * nothing to do. Every access here raises the guest's fault through cpu_raise().
 */
#pragma once

#include "machine/cpu/state.h"

/* On whose behalf an access is made. */
enum privilege {
    PRIVILEGE_USER,
    PRIVILEGE_KERNEL,    /* also the CPU's own accesses to descriptor tables and interrupt stacks */
    PRIVILEGE_KERNEL_AC, /* the kernel with SMAP lifted */
    PRIVILEGE_COUNT,
};

static inline enum privilege mmu_current_privilege(const struct cpu *cpu)
{
    if (cpu->cpl == 3) {
        return PRIVILEGE_USER;
    }
    return cpu->rflags & FLAG_AC ? PRIVILEGE_KERNEL_AC : PRIVILEGE_KERNEL;
}

/* Call after changing CR0, CR3, CR4 or EFER. Without CR0.PG, addresses are physical. */
void mmu_paging_changed(struct cpu *cpu);

/* Call after changing DR0 to DR3 or DR7. Data breakpoints then add to `pending_debug`. */
void mmu_debug_registers_changed(struct cpu *cpu);

/* The DR6 bits of the guest's instruction breakpoints at `rip`. */
uint64_t mmu_instruction_breakpoints(const struct cpu *cpu);

/*
 * Accesses of at most a page's size, at linear addresses. One that is not canonical raises
 * #GP(0). A write that faults on either of its pages writes nothing.
 */
void mmu_read(struct cpu *cpu, gva_t address, void *data, size_t size, enum privilege privilege);
void mmu_write(struct cpu *cpu, gva_t address, const void *data, size_t size,
               enum privilege privilege);

/* Raises the fault that the access would, and sets no accessed or dirty bit. */
void mmu_probe(struct cpu *cpu, gva_t address, size_t size, enum access access,
               enum privilege privilege);

/*
 * The host address of `size` bytes within one page, which the caller reads or writes in full, at
 * once, and before any other mapping for writing. NULL if they are not RAM: use mmu_read() or
 * mmu_write() for those.
 */
uint8_t *mmu_map(struct cpu *cpu, gva_t address, size_t size, enum access access,
                 enum privilege privilege);
