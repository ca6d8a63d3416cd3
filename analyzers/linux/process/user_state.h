/* A thread's user-mode registers, wherever they are at the replay's current position. */
#pragma once

#include "analyzers/linux/process/system.h"

/*
 * Gives the general registers, rip, rflags, cs, ss, fs_base and gs_base. Fails for the few
 * instructions in which the kernel's entry code is moving them.
 */
bool user_state_registers(const struct system *system, gva_t task,
                          struct guest_registers *registers);

/* Fills `xsave` in XSAVE's standard format. Returns false if the CPU holds the thread's state. */
bool user_state_saved_fpu(const struct system *system, gva_t task, uint8_t *xsave, size_t size);
