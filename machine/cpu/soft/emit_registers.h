/*
 * Guest registers during translation.
 *
 * Some guest registers live in the frame. An instruction that needs one in a host register uses a
 * scratch register, and the value stays there, not yet written back, for as long as the following
 * instructions work on registers alone.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

/* A guest register as an operand: a host register, or its slot in the frame. */
struct rm registers_locate(const struct translation *t, enum gpr reg);

/* Writes back and forgets what the scratch registers hold, freeing them for other uses. */
void registers_release_scratch(struct translation *t);

/*
 * Keeps `reg`, which lives in the frame, in a scratch register that is not among the `taken` host
 * registers. Returns that, or NO_REGISTER if both are taken. ACCESS_READ loads the value.
 */
unsigned registers_cache(struct translation *t, enum gpr reg, enum access access, unsigned taken);

/* The host register that holds `reg`, which is the released `scratch` if it had to be loaded. */
unsigned registers_read(struct translation *t, enum gpr reg, unsigned scratch);
