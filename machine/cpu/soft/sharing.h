/*
 * Finds the memory accesses of a block that can share one TLB lookup: those at nearby, known
 * distances from one address, such as a function's pushes or a struct's fields.
 *
 * The first access of such a group looks up the whole span. If that is not plain RAM within one
 * page, the engine carries on in a translation of the same code that shares nothing. So the later
 * accesses of a group cannot fault, and need no check.
 */
#pragma once

#include "machine/cpu/emulate/emulate.h"

#define MAX_SHARED_SPAN 128
#define SHARED_ALIGNMENT 16
#define SPAN_SLOTS 8

enum sharing_role {
    SHARES_NOTHING,
    LEADS_GROUP,
    FOLLOWS_GROUP,
};

/* The part that one instruction's access plays. */
struct sharing {
    uint8_t role;   /* enum sharing_role */
    uint8_t leader; /* the index of the group's first instruction */
    uint8_t slot;   /* where the span's host address is kept, below SPAN_SLOTS */
    uint8_t offset; /* of this access in the span */
    uint8_t span;
    uint8_t access;       /* enum access, of the whole group */
    bool is_aligned;      /* the span must start at a multiple of SHARED_ALIGNMENT */
    bool is_inside_group; /* it lies between the first and the last access of some group */
};

/* For 64-bit code. `handlers` has NULL for each instruction that is translated. */
void sharing_plan(const struct insn *insns, insn_handler *const *handlers, unsigned count,
                  struct sharing *sharing);
