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

/* The store, or the load, that has the operands of an xchg with memory. */
struct insn insn_exchange_half(const struct insn *insn, enum access access);

/* The shifts and rotates of a class leave the same flags undefined at every count. */
enum shift_class {
    SHIFT_CLASS_ROTATE,
    SHIFT_CLASS_BYTE,
    SHIFT_CLASS_WORD,
    SHIFT_CLASS_OTHER,
    SHIFT_CLASS_COUNT,
};

enum shift_class shift_class_of(const struct insn *insn);

/* The status flags that a shift by `count`, already masked, leaves undefined. */
uint16_t shift_class_undefined_flags(enum shift_class kind, unsigned count);
