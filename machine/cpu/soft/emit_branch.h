/*
 * The ways into and out of a block, and the branch counter.
 *
 * A branch is counted where it lands: at the target's counted entry, or on the way out to the run
 * loop. So a linked jump is a single host instruction, and the budget runs out only at STEPS = 0.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

/* Emits the three entries of `block`, whose keys and address are set. */
void emit_entries(struct translation *t, struct block *block);

void emit_jump(struct translation *t);
void emit_call(struct translation *t);
void emit_return(struct translation *t);

/* Unless the branch `ends_block`, the block carries on along the path that is not taken. */
void emit_jump_if(struct translation *t, bool ends_block);

/* Ends the block where there is no branch, and goes on to `t->rip` without counting. */
void emit_fall_through(struct translation *t);
