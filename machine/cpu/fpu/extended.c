#include "machine/cpu/fpu/extended.h"

#include <string.h>

#define SIGN_BIT 0x8000u
/* An unmasked overflow or underflow moves the exponent this far back towards the middle. */
#define EXPONENT_WRAP 24576

struct extended extended_load(const uint8_t *bytes)
{
    uint64_t significand;
    uint16_t top;
    memcpy(&significand, bytes, sizeof(significand));
    memcpy(&top, bytes + sizeof(significand), sizeof(top));
    return (struct extended){significand, top & EXTENDED_MAX_EXPONENT, top & SIGN_BIT};
}

void extended_store(uint8_t *bytes, struct extended value)
{
    uint16_t top = value.exponent | (value.negative ? SIGN_BIT : 0);
    memcpy(bytes, &value.significand, sizeof(value.significand));
    memcpy(bytes + sizeof(value.significand), &top, sizeof(top));
}

enum extended_class extended_classify(struct extended value)
{
    if (value.exponent == 0) {
        return value.significand == 0 ? EXTENDED_ZERO : EXTENDED_DENORMAL;
    }
    if (!(value.significand & EXTENDED_INTEGER_BIT)) {
        return EXTENDED_UNSUPPORTED;
    }
    if (value.exponent != EXTENDED_MAX_EXPONENT) {
        return EXTENDED_NORMAL;
    }
    return value.significand == EXTENDED_INTEGER_BIT ? EXTENDED_INFINITE : EXTENDED_NAN;
}

struct extended extended_zero(bool negative)
{
    return (struct extended){.negative = negative};
}

struct extended extended_infinity(bool negative)
{
    return (struct extended){EXTENDED_INTEGER_BIT, EXTENDED_MAX_EXPONENT, negative};
}

struct extended extended_from_integer(uint64_t magnitude, bool negative)
{
    return extended_round((struct unrounded){magnitude, 0, negative}, 0).value;
}

struct x87_result extended_invalid(void)
{
    struct extended indefinite = extended_infinity(true);
    indefinite.significand |= EXTENDED_QUIET_BIT;
    return (struct x87_result){indefinite, X87_INVALID};
}

struct unrounded extended_unpack(struct extended value)
{
    int shift = value.significand ? __builtin_clzll(value.significand) : 0;
    int exponent = value.exponent ? value.exponent : 1;
    return (struct unrounded){
        .significand = value.significand << shift,
        .scale = exponent - EXTENDED_BIAS - (EXTENDED_PRECISION - 1) - shift,
        .negative = value.negative,
    };
}

static int leading_zeros(uint128_t value)
{
    uint64_t high = value >> 64;
    return high ? __builtin_clzll(high) : 64 + __builtin_clzll((uint64_t)value);
}

uint64_t integer_square_root(uint128_t value)
{
    uint64_t root = 0;
    for (uint64_t bit = BIT((127 - leading_zeros(value)) / 2); bit != 0; bit >>= 1) {
        uint64_t trial = root | bit;
        root = (uint128_t)trial * trial <= value ? trial : root;
    }
    return root;
}

uint128_t shift_right_sticky(uint128_t value, int count)
{
    if (count >= 128) {
        return value != 0;
    }
    return value >> count | (value >> count << count != value);
}

/* Rounds a number with 64 bits on each side of the point to an integer, modulo 2^64. */
static uint64_t round_bits(uint128_t bits, bool negative, enum rounding rounding, uint16_t *flags)
{
    uint64_t integer = bits >> 64;
    uint64_t rest = (uint64_t)bits;
    bool away = rounding == ROUND_NEAREST
                    ? rest > BIT(63) || (rest == BIT(63) && integer % 2 != 0)
                    : rest != 0 && rounding == (negative ? ROUND_DOWN : ROUND_UP);
    *flags = (rest ? X87_INEXACT : 0) | (away ? X87_C1 : 0);
    return integer + away;
}

/* Keeps the top `precision` of 128 bits. A carry out of them gives 0. */
static uint64_t round_significand(uint128_t bits, int precision, bool negative,
                                  enum rounding rounding, uint16_t *flags)
{
    int unused = EXTENDED_PRECISION - precision;
    return round_bits(shift_right_sticky(bits, unused), negative, rounding, flags) << unused;
}

static struct x87_result overflow(struct float_format format, bool negative, enum rounding rounding)
{
    uint16_t flags = X87_OVERFLOW | X87_INEXACT;
    uint16_t exponent = format_max_exponent(format);
    if (rounding == ROUND_NEAREST || rounding == (negative ? ROUND_DOWN : ROUND_UP)) {
        return (struct x87_result){{EXTENDED_INTEGER_BIT, exponent, negative}, flags | X87_C1};
    }
    uint64_t largest = UINT64_MAX << (EXTENDED_PRECISION - format.precision);
    return (struct x87_result){{largest, exponent - 1, negative}, flags};
}

struct x87_result extended_round_to(struct float_format format, struct unrounded value,
                                    uint16_t control)
{
    bool negative = value.negative;
    if (value.significand == 0) {
        return (struct x87_result){extended_zero(negative), 0};
    }
    enum rounding rounding = x87_rounding(control);
    int shift = leading_zeros(value.significand);
    uint128_t bits = value.significand << shift;
    int unrounded_exponent = value.scale + 127 - shift + format.bias;

    uint16_t flags;
    uint64_t significand = round_significand(bits, format.precision, negative, rounding, &flags);
    int exponent = unrounded_exponent + (significand == 0);
    significand |= EXTENDED_INTEGER_BIT;

    if (exponent >= format_max_exponent(format)) {
        if (control & X87_OVERFLOW) {
            return overflow(format, negative, rounding);
        }
        flags |= X87_OVERFLOW;
        exponent -= EXPONENT_WRAP;
        if (exponent >= EXTENDED_MAX_EXPONENT) {
            return overflow(format, negative, ROUND_NEAREST);
        }
    } else if (exponent <= 0) {
        if (control & X87_UNDERFLOW) {
            bits = shift_right_sticky(bits, 1 - unrounded_exponent);
            significand = round_significand(bits, format.precision, negative, rounding, &flags);
            return (struct x87_result){{significand, significand >> 63, negative},
                                       flags ? flags | X87_UNDERFLOW : 0};
        }
        flags |= X87_UNDERFLOW;
        exponent += EXPONENT_WRAP;
        if (exponent <= 0) {
            return (struct x87_result){extended_zero(negative), X87_UNDERFLOW | X87_INEXACT};
        }
    }
    return (struct x87_result){{significand, exponent, negative}, flags};
}

struct x87_result extended_round(struct unrounded value, uint16_t control)
{
    return extended_round_to((struct float_format){EXTENDED_PRECISION, EXTENDED_BIAS}, value,
                             control);
}

struct x87_result extended_round_to_integer(struct extended value, enum rounding rounding)
{
    struct unrounded parts = extended_unpack(value);
    struct x87_result result = {.value = value};
    if (parts.scale < 0) {
        uint128_t bits = shift_right_sticky(parts.significand << 64, -parts.scale);
        result.value = extended_from_integer(
            round_bits(bits, value.negative, rounding, &result.flags), value.negative);
    }
    return result;
}

static bool is_signalling(struct extended value)
{
    return extended_classify(value) == EXTENDED_NAN && !(value.significand & EXTENDED_QUIET_BIT);
}

bool extended_propagate_nan(struct extended a, struct extended b, struct x87_result *result)
{
    enum extended_class class_a = extended_classify(a);
    enum extended_class class_b = extended_classify(b);
    if (class_a == EXTENDED_UNSUPPORTED || class_b == EXTENDED_UNSUPPORTED) {
        *result = extended_invalid();
        return true;
    }
    if (class_a != EXTENDED_NAN && class_b != EXTENDED_NAN) {
        return false;
    }
    /* Of two NaNs the larger significand wins, and then the positive one (SDM 1, table 4-7). */
    bool takes_a = class_a == EXTENDED_NAN;
    if (class_a == class_b) {
        takes_a = a.significand == b.significand ? !a.negative : a.significand > b.significand;
    }
    result->value = takes_a ? a : b;
    result->value.significand |= EXTENDED_QUIET_BIT;
    result->flags = is_signalling(a) || is_signalling(b) ? X87_INVALID : 0;
    return true;
}

struct x87_result extended_note_denormals(struct x87_result result, struct extended a,
                                          struct extended b)
{
    bool has_denormal =
        extended_classify(a) == EXTENDED_DENORMAL || extended_classify(b) == EXTENDED_DENORMAL;
    if (has_denormal && !(result.flags & X87_OPERAND_EXCEPTIONS)) {
        result.flags |= X87_DENORMAL;
    }
    return result;
}
