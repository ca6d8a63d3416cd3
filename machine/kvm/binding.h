/* Finds host registers for one guest instruction, and encodes it with them. */
#pragma once

#include "machine/kvm/writer.h"

/* SCRATCH, and one register that is borrowed from the guest. */
#define MAX_EXTRA_REGISTERS 2

struct binding {
    const struct insn *insn;
    uint8_t rcx; /* the host registers of these two */
    uint8_t r11;
    uint8_t temp;
    uint8_t loan;
    bool takes_scratch;
    struct rm memory;
    bool has_short_address;
};

/* How many host registers `insn` needs beyond the guest's own, without a temporary one. */
unsigned binding_demand(const struct insn *insn, gva_t next_rip);

/* Loads what the current instruction needs. None of that changes the guest's state. */
struct binding binding_begin(struct writer *w, bool needs_temp);

/* Stores the registers that it wrote. */
void binding_end(struct writer *w, const struct binding *binding);

unsigned binding_host(const struct binding *binding, enum gpr guest);

/* Writes the prefixes of the memory operand, and returns it, for the next host instruction. */
struct rm binding_memory(struct writer *w, const struct binding *binding);

/* Operand `index`, which is a general register or memory, likewise. */
struct rm binding_operand(struct writer *w, const struct binding *binding, unsigned index);

/* Encodes `insn`, which has the bound instruction's operands, with `memory` for that in memory. */
void binding_encode(struct writer *w, const struct binding *binding, const struct insn *insn,
                    struct rm memory);
