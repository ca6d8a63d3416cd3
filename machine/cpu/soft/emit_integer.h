/* Integer instructions for which a plain copy would be slow, inexact or unsafe. */
#pragma once

#include "machine/cpu/soft/translation.h"

/* Fills the tables that these translations read. */
void emit_integer_prepare(struct engine *engine);

void emit_move(struct translation *t);
void emit_load_address(struct translation *t);
void emit_exchange(struct translation *t);
void emit_shift(struct translation *t);
void emit_bit_test(struct translation *t);
void emit_bit_scan(struct translation *t);
void emit_divide(struct translation *t);
void emit_flag_insn(struct translation *t);
