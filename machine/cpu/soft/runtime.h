/*
 * The C functions that translated code calls, through the thunks of the same names.
 *
 * Each gets a site's record and the value of HOST_ADDRESS. It returns the new HOST_ADDRESS, or NULL
 * to leave translated code with `engine->leave` set, or raises a guest fault.
 */
#pragma once

#include "machine/cpu/soft/frame.h"

typedef void *runtime_fn(struct engine *engine, uint32_t record, uint64_t value);

/*
 * A TLB miss at a linear address or, in a stepped instruction, any access, at an offset in its
 * segment. Returns the host address to use.
 */
runtime_fn runtime_access;

/* Checks that the guest may use the site's units, and has them loaded into the host's. */
runtime_fn runtime_load_units;

runtime_fn runtime_run_handler;

/* Checks the target of an indirect branch, and returns the jump cache's new entry for it. */
runtime_fn runtime_jump_miss;

/* Leaves, for a rare case of the site's instruction that only its handler knows. */
runtime_fn runtime_step;

/* Makes `cpu` exact for the instruction at `rip`, `steps` after the block's start or last count. */
static inline void runtime_sync(struct engine *engine, gva_t rip, unsigned steps)
{
    struct cpu *cpu = &engine->cpu;
    cpu->rip = rip;
    cpu->rflags = (cpu->rflags & ~FLAGS_STATUS) | flags_from_saved(engine->flags);
    cpu->position.branches = engine->budget_end - engine->budget;
    cpu->position.steps = steps + (engine->steps_budget == engine->budget ? engine->steps : 0);
}
