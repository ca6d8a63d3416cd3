/*
 * The basic operations, rounded by the control word's mode and precision. No operand is a NaN or
 * unsupported, and denormal operands are the caller's to report.
 */
#pragma once

#include "machine/cpu/fpu/extended.h"

struct x87_result extended_add(struct extended a, struct extended b, uint16_t control);
struct x87_result extended_multiply(struct extended a, struct extended b, uint16_t control);
struct x87_result extended_divide(struct extended a, struct extended b, uint16_t control);
struct x87_result extended_square_root(struct extended a, uint16_t control);

/* Negative, zero or positive, as `a` is below, equal to or above `b`. */
int extended_compare(struct extended a, struct extended b);
