/*
 * Keeps the guest's x87 and vector registers in the host's, for as long as translated code uses
 * them. They are loaded on first use, so the kernel's code never pays for them.
 *
 * The host never takes a floating-point exception. Its SSE exceptions stay masked, and an x87
 * exception only becomes pending, which fnsave puts away before any other x87 instruction runs.
 * So a guest that unmasks an exception has each instruction of that unit run alone.
 */
#pragma once

#include "machine/cpu/soft/frame.h"

/* Whether the guest has unmasked an exception of `units` (enum unit). */
bool units_can_trap(const struct engine *engine, unsigned units);

/* Raises #UD, #NM or #MF unless the guest may use `units`. `cpu` is exact. */
void units_load(struct engine *engine, unsigned units);

void units_unload_x87(struct engine *engine);

/* Makes `cpu.fpu` exact, and the next use of any unit check again. */
static inline void units_unload(struct engine *engine)
{
    if (engine->has_x87_loaded) {
        units_unload_x87(engine);
    }
    engine->has_vectors_loaded = false;
    engine->unready_units = ALL_UNITS;
}

/* After a stepped instruction completes: undoes it and raises #XM if it should have trapped. */
void units_finish_step(struct engine *engine);

/* After any instruction faults. */
void units_abandon(struct engine *engine);
