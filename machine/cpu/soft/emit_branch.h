/*
 * Branches. They are counted where they land (see emit_entry.h), or on the way out to the run loop.
 *
 * Unless it is the block's last instruction, the block carries on after a conditional branch that
 * is not taken, and after a call that returns.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

void emit_jump(struct translation *t);
void emit_call(struct translation *t);
void emit_return(struct translation *t);
void emit_jump_if(struct translation *t);

/* Ends the block where there is no branch, and goes on to `t->rip` without counting. */
void emit_fall_through(struct translation *t);
