/*
 * The last stage of decoding. It corrects what Zydis reports loosely, adds what it does not
 * report, and rewrites the encoding into one that means the same in 64-bit mode on every host.
 */
#pragma once

#include "machine/cpu/insn.h"

/* `insn->form` is already set. */
void normalize_insn(struct insn *insn);

static inline bool insn_shifts_by_cl(const struct insn *insn)
{
    return insn->form == FORM_SHIFT &&
           insn->operands[insn->operand_count - 1].kind != OPERAND_IMMEDIATE;
}

/* The status flags that a shift or rotate by `count`, masked and not zero, leaves undefined. */
uint16_t shift_undefined_flags(ZydisMnemonic mnemonic, unsigned operand_size, unsigned count);
