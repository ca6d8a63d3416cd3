/* Has the host run a guest instruction, encoded again around the registers' new homes. */
#pragma once

#include "machine/cpu/soft/translation.h"

/*
 * Only the host instruction for `insn`, with `memory` in place of its memory operand, if it has
 * one. The code around it leaves the flags alone. It may leave guest registers in scratch.
 */
void emit_host_insn(struct translation *t, const struct insn *insn, struct rm memory);

/* The current instruction in full: its unit, its memory access and its flags. */
void emit_copy(struct translation *t);
