/*
 * The x87's register stack and its control, status and tag words.
 *
 * The host loads this state with frstor, so every change goes through these functions, which keep
 * the status word's summary bits true to its flags and the control word's masks.
 */
#pragma once

#include "machine/cpu/fpu/extended.h"
#include "machine/cpu/state.h"

#define X87_ERROR_SUMMARY 0x80u
#define X87_C0 0x100u
#define X87_C2 0x400u
#define X87_C3 0x4000u
#define X87_BUSY 0x8000u
#define X87_TOP_SHIFT 11
#define X87_TOP (7u << X87_TOP_SHIFT)
#define X87_CONTROL_DEFAULT 0x37fu
#define X87_ALL_EMPTY 0xffffu

/* Sets all three words. If TOP moves, the physical registers keep their contents. */
void x87_set_words(struct x87_state *x87, uint16_t control, uint16_t status, uint16_t tags);

/* The tag word as fnstenv stores it, worked out from the registers' contents. */
uint16_t x87_full_tags(const struct x87_state *x87);

/* The tag word as fxsave stores it: a bit for each physical register that is in use. */
uint8_t x87_abridged_tags(const struct x87_state *x87);
uint16_t x87_expand_tags(uint8_t abridged);

/* These take the i of ST(i). */
bool x87_is_empty(const struct x87_state *x87, unsigned index);
struct extended x87_get(const struct x87_state *x87, unsigned index);
void x87_set(struct x87_state *x87, unsigned index, struct extended value);
void x87_free(struct x87_state *x87, unsigned index);

/* Makes ST(`distance`) the top, and changes no tag. */
void x87_move_top(struct x87_state *x87, unsigned distance);
void x87_push(struct x87_state *x87, struct extended value);
void x87_pop(struct x87_state *x87);

/* The masked response to reading an empty register. */
struct x87_result x87_stack_underflow(void);

/* ST(`index`), or that response. */
struct x87_result x87_read(const struct x87_state *x87, unsigned index);

/*
 * True, with the masked response in `*result`, unless the top `operands` registers hold numbers
 * and, if the instruction `pushes`, there is room. Stack faults and NaNs end here.
 */
bool x87_screen_operands(const struct x87_state *x87, unsigned operands, bool pushes,
                         struct x87_result *result);

/*
 * Records an operation's exception flags and C1. Returns whether its result is to be stored,
 * which an unmasked exception on an operand forbids.
 */
bool x87_signal(struct x87_state *x87, uint16_t flags);
