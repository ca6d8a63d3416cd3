/* The x87's 80-bit numbers, in integer arithmetic, so that no result depends on the host. */
#pragma once

#include "base/util.h"

/* Bits of the status word that an operation produces. */
#define X87_INVALID 0x01u
#define X87_DENORMAL 0x02u
#define X87_ZERO_DIVIDE 0x04u
#define X87_OVERFLOW 0x08u
#define X87_UNDERFLOW 0x10u
#define X87_INEXACT 0x20u
#define X87_STACK_FAULT 0x40u
#define X87_C1 0x200u /* the result was rounded away from zero, or the stack overflowed */
/* The exceptions that are found before computing. MXCSR has them in the same places. */
#define X87_OPERAND_EXCEPTIONS (X87_INVALID | X87_DENORMAL | X87_ZERO_DIVIDE)

#define X87_PRECISION_SHIFT 8
#define X87_ROUNDING_SHIFT 10

#define EXTENDED_BIAS 16383
#define EXTENDED_MAX_EXPONENT 0x7fff
#define EXTENDED_PRECISION 64
#define EXTENDED_INTEGER_BIT BIT(63)
#define EXTENDED_QUIET_BIT BIT(62)

typedef unsigned __int128 uint128_t;

struct extended {
    uint64_t significand;
    uint16_t exponent; /* biased */
    bool negative;
};

enum extended_class {
    EXTENDED_ZERO,
    EXTENDED_DENORMAL, /* also a pseudo-denormal */
    EXTENDED_NORMAL,
    EXTENDED_INFINITE,
    EXTENDED_NAN,
    EXTENDED_UNSUPPORTED, /* unnormals, pseudo-infinities and pseudo-NaNs */
};

/* The number `significand` * 2^`scale`. */
struct unrounded {
    uint128_t significand;
    int32_t scale;
    bool negative;
};

struct x87_result {
    struct extended value;
    uint16_t flags;
};

enum rounding {
    ROUND_NEAREST,
    ROUND_DOWN,
    ROUND_UP,
    ROUND_TO_ZERO,
};

struct float_format {
    int precision; /* in bits, with the integer bit */
    int bias;
};

static inline int format_max_exponent(struct float_format format)
{
    return 2 * format.bias + 1;
}

static inline enum rounding x87_rounding(uint16_t control)
{
    return (control >> X87_ROUNDING_SHIFT) & 3;
}

/* Keeps in the lowest bit whether anything was shifted out. */
uint128_t shift_right_sticky(uint128_t value, int count);

/* Truncated. `value` is not 0. */
uint64_t integer_square_root(uint128_t value);

/* Ten bytes, as in memory. */
struct extended extended_load(const uint8_t *bytes);
void extended_store(uint8_t *bytes, struct extended value);

enum extended_class extended_classify(struct extended value);
struct extended extended_zero(bool negative);
struct extended extended_infinity(bool negative);
struct extended extended_from_integer(uint64_t magnitude, bool negative);

/* The masked response to an invalid operation. */
struct x87_result extended_invalid(void);

/* A finite value. Unless it is zero, its significand has exactly 64 bits. */
struct unrounded extended_unpack(struct extended value);

/*
 * Rounds to 64 bits by the control word's rounding mode and its masks for overflow and underflow.
 * For an inexact value, pass at least 66 bits and set the lowest.
 */
struct x87_result extended_round(struct unrounded value, uint16_t control);

/* Likewise for a narrower format. The exponent has its bias; the significand stays at the top. */
struct x87_result extended_round_to(struct float_format format, struct unrounded value,
                                    uint16_t control);

/* `value` is finite or infinite. */
struct x87_result extended_round_to_integer(struct extended value, enum rounding rounding);

/*
 * True, with the operation's `*result`, if an operand is a NaN or unsupported. For an operation
 * of one operand, pass it twice.
 */
bool extended_propagate_nan(struct extended a, struct extended b, struct x87_result *result);

/* Adds X87_DENORMAL if an operand calls for it and `result` has no exception that outranks it. */
struct x87_result extended_note_denormals(struct x87_result result, struct extended a,
                                          struct extended b);
