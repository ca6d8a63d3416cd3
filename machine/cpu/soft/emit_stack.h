/* Pushes and pops of whole stack slots. */
#pragma once

#include "machine/cpu/soft/translation.h"

/* These take a run of like instructions that share a lookup, and return how many it was. */
unsigned emit_pushes(struct translation *t);
unsigned emit_pops(struct translation *t);

void emit_leave(struct translation *t);

/* Moves the stack pointer. Leaves the flags alone. */
void emit_stack_adjust(struct translation *t, int32_t bytes);
