/*
 * The one interface through which translated code reaches guest memory.
 *
 * Each access returns the operand to use, which involves no register but HOST_ADDRESS. Nothing of
 * the instruction may have changed guest state before it, since the access can fault or have the
 * instruction started again. Both scratch registers must be free.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

/* The current instruction's memory operand. */
struct rm emit_operand_access(struct translation *t);

/* The stack slot at `pointer` or, for a write, the one below it. */
struct rm emit_stack_access(struct translation *t, enum gpr pointer, enum access access);

/* The current instruction's operand `index`: memory, or where a general register is. */
struct rm emit_source(struct translation *t, unsigned index);

/* The offset of the current instruction's memory operand, cut to `size`. Leaves the flags alone. */
void emit_offset(struct translation *t, unsigned reg, unsigned size);

/* Like emit_operand_access(), at an offset that the caller has put in HOST_ADDRESS. */
struct rm emit_computed_access(struct translation *t);

/*
 * For a string instruction whose rcx is at most a page's size. Goes to `miss` unless the TLB has
 * all the elements at `pointer` in one page. Leaves their host address less their own in
 * HOST_ADDRESS.
 */
void emit_elements_lookup(struct translation *t, enum gpr pointer, enum access access,
                          const uint8_t *miss);
