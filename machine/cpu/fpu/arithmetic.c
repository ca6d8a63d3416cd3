#include "machine/cpu/fpu/arithmetic.h"

/* Below an addend's 64 bits, with two to spare above them. */
#define ADDEND_GUARD_BITS 62
#define QUOTIENT_GUARD_BITS 8

static struct x87_result round_result(struct unrounded value, uint16_t control)
{
    static const int precisions[] = {24, EXTENDED_PRECISION, 53, EXTENDED_PRECISION};
    int precision = precisions[(control >> X87_PRECISION_SHIFT) % ARRAY_SIZE(precisions)];
    return extended_round_to((struct float_format){precision, EXTENDED_BIAS}, value, control);
}

static bool is_infinite(struct extended value)
{
    return value.exponent == EXTENDED_MAX_EXPONENT;
}

static bool is_zero(struct extended value)
{
    return value.significand == 0;
}

static int compare_magnitudes(struct extended a, struct extended b)
{
    /* Denormals have the scale of exponent 1. */
    uint128_t left = (uint128_t)max_u64(a.exponent, 1) << 64 | a.significand;
    uint128_t right = (uint128_t)max_u64(b.exponent, 1) << 64 | b.significand;
    return (left > right) - (left < right);
}

int extended_compare(struct extended a, struct extended b)
{
    if (is_zero(a) && is_zero(b)) {
        return 0;
    }
    int order = a.negative == b.negative ? compare_magnitudes(a, b) : 1;
    return a.negative ? -order : order;
}

struct x87_result extended_add(struct extended a, struct extended b, uint16_t control)
{
    bool subtracts = a.negative != b.negative;
    if (is_infinite(a) && is_infinite(b) && subtracts) {
        return extended_invalid();
    }
    if (is_infinite(a) || is_infinite(b)) {
        return (struct x87_result){.value = is_infinite(a) ? a : b};
    }
    bool is_a_larger = compare_magnitudes(a, b) >= 0;
    struct unrounded sum = extended_unpack(is_a_larger ? a : b);
    struct unrounded smaller = extended_unpack(is_a_larger ? b : a);
    uint128_t addend = smaller.significand << ADDEND_GUARD_BITS;
    if (addend != 0) {
        addend = shift_right_sticky(addend, sum.scale - smaller.scale);
    }
    sum.significand = (sum.significand << ADDEND_GUARD_BITS) + (subtracts ? -addend : addend);
    sum.scale -= ADDEND_GUARD_BITS;
    if (sum.significand == 0 && subtracts) {
        sum.negative = x87_rounding(control) == ROUND_DOWN;
    }
    return round_result(sum, control);
}

struct x87_result extended_multiply(struct extended a, struct extended b, uint16_t control)
{
    bool negative = a.negative != b.negative;
    if (is_infinite(a) || is_infinite(b)) {
        return is_zero(a) || is_zero(b) ? extended_invalid()
                                        : (struct x87_result){.value = extended_infinity(negative)};
    }
    struct unrounded x = extended_unpack(a);
    struct unrounded y = extended_unpack(b);
    return round_result(
        (struct unrounded){x.significand * y.significand, x.scale + y.scale, negative}, control);
}

struct x87_result extended_divide(struct extended a, struct extended b, uint16_t control)
{
    bool negative = a.negative != b.negative;
    if ((is_infinite(a) && is_infinite(b)) || (is_zero(a) && is_zero(b))) {
        return extended_invalid();
    }
    if (is_infinite(a) || is_zero(b)) {
        return (struct x87_result){extended_infinity(negative),
                                   is_infinite(a) ? 0 : X87_ZERO_DIVIDE};
    }
    if (is_infinite(b)) {
        return (struct x87_result){.value = extended_zero(negative)};
    }
    struct unrounded x = extended_unpack(a);
    struct unrounded y = extended_unpack(b);
    uint128_t dividend = x.significand << 64;
    uint128_t rest = dividend % y.significand << QUOTIENT_GUARD_BITS;
    uint128_t quotient = dividend / y.significand << QUOTIENT_GUARD_BITS | rest / y.significand;
    quotient |= rest % y.significand != 0;
    int32_t scale = x.scale - y.scale - 64 - QUOTIENT_GUARD_BITS;
    return round_result((struct unrounded){quotient, scale, negative}, control);
}

struct x87_result extended_square_root(struct extended a, uint16_t control)
{
    if (a.negative && !is_zero(a)) {
        return extended_invalid();
    }
    if (is_zero(a) || is_infinite(a)) {
        return (struct x87_result){.value = a};
    }
    struct unrounded x = extended_unpack(a);
    int shift = 64 - (x.scale & 1);
    uint128_t radicand = x.significand << shift;
    uint128_t root = integer_square_root(radicand);
    /* Two more bits: whether the exact root is past the half, which it never equals, and past 0. */
    uint128_t rest = radicand - root * root;
    root = root << 2 | (rest > root) << 1 | (rest != 0);
    return round_result((struct unrounded){root, (x.scale - shift) / 2 - 2, false}, control);
}
