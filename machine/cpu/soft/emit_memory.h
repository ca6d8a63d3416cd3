/*
 * The one interface through which translated code reaches guest memory.
 *
 * An access has two steps: put its offset in HOST_ADDRESS, then call emit_access(), which returns
 * the operand to use. Nothing of the instruction may have changed guest state before that, since
 * the access can fault or have the instruction started again. Both steps use HOST_TEMP.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

struct access_request {
    enum segment_register segment;
    unsigned size;
    enum access access;
    bool is_aligned;
    bool is_group; /* several instructions' accesses, which run one by one if any is unusual */
};

/* The offset of the current instruction's memory operand, cut to `size`. Leaves the flags alone. */
void emit_offset(struct translation *t, unsigned reg, unsigned size);

/* The operand that it returns involves no register but HOST_ADDRESS. */
struct rm emit_access(struct translation *t, struct access_request request);

/* Both steps, for the current instruction's memory operand. */
struct rm emit_operand_access(struct translation *t);

/* The current instruction's operand `index`: memory, or the home of a general register. */
struct rm emit_source(struct translation *t, unsigned index);
