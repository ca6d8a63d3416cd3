/*
 * The one path by which exceptions and interrupts enter the guest.
 *
 * These functions raise nothing: a fault during delivery is handled here, by delivering it, by a
 * double fault, or by setting `shut_down`. They load `rip` with the handler's address and leave
 * the position alone; the run loop counts one branch for each call.
 */
#pragma once

#include "machine/cpu/state.h"

/* A fault of the instruction at `rip`. CR2 is already set. Pushes RF as 1, except for #DB. */
void deliver_fault(struct cpu *cpu, struct fault fault);

/* #DB before the instruction at `rip`, with `dr6_bits` as its cause. */
void deliver_debug(struct cpu *cpu, uint64_t dr6_bits);

void deliver_interrupt(struct cpu *cpu, uint8_t vector);

/* Also blocks further NMIs until the next iret. */
void deliver_nmi(struct cpu *cpu);

/*
 * For the handlers of int, int3 and into, and of int1, which needs no privilege. These return to
 * `next_rip`, and complete the instruction through cpu_branch().
 */
void deliver_software_interrupt(struct cpu *cpu, uint8_t vector);
void deliver_int1(struct cpu *cpu);
