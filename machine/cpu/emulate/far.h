/* Far pointers, which far branches and the segment loads share. */
#pragma once

#include "machine/cpu/insn.h"
#include "machine/cpu/state.h"

struct far_pointer {
    uint64_t offset;
    uint16_t selector;
};

/* Reads operand `index`, from memory or from the instruction. */
struct far_pointer far_pointer_read(struct cpu *cpu, const struct insn *insn, unsigned index);
