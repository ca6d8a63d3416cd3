/* Pushes and pops of whole stack slots. */
#pragma once

#include "machine/cpu/soft/translation.h"

/* These serve a run of like instructions with one TLB lookup, and return how many they took. */
unsigned emit_pushes(struct translation *t);
unsigned emit_pops(struct translation *t);

void emit_leave(struct translation *t);

/* Looks up `slots` slots at the top of the stack or, for a write, just below it. */
struct rm emit_stack_access(struct translation *t, unsigned slots, enum access access);

/* Moves the stack pointer. Leaves the flags alone. */
void emit_stack_adjust(struct translation *t, int32_t bytes);
