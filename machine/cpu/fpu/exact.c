/*
 * x87 arithmetic that is exact, but of which the manuals leave a corner open: how far a partial
 * remainder goes, and what happens far out of range.
 */
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"

/* One step of a partial remainder removes between 32 and 63 bits of the exponents' difference. */
#define PARTIAL_STEP 32
/* Scaling by more bits than this leaves even the wrapped range of exponents. */
#define SCALE_LIMIT_BITS 17

static uint16_t quotient_codes(uint64_t quotient)
{
    return (quotient & 4 ? X87_C0 : 0) | (quotient & 2 ? X87_C3 : 0) | (quotient & 1 ? X87_C1 : 0);
}

/* Reduces `*value` by a divisor that is not zero, and returns the condition codes. */
static uint16_t reduce(struct unrounded *value, struct unrounded divisor, bool to_nearest)
{
    int difference = value->scale - divisor.scale;
    if (value->significand == 0 || difference < -1) {
        return 0;
    }
    bool is_partial = difference >= EXTENDED_PRECISION;
    if (is_partial) {
        difference = PARTIAL_STEP + difference % PARTIAL_STEP;
    }
    /* The extra bit on both sides makes room for a difference of -1. */
    uint128_t dividend = value->significand << (difference + 1);
    uint128_t modulus = divisor.significand << 1;
    uint64_t quotient = dividend / modulus;
    value->significand = dividend % modulus;
    value->scale -= difference + 1;
    if (is_partial) {
        return X87_C2;
    }
    if (to_nearest && 2 * value->significand + (quotient & 1) > modulus) {
        value->significand = modulus - value->significand;
        value->negative = !value->negative;
        quotient++;
    }
    return quotient_codes(quotient);
}

/* The flags of the result include the condition codes. */
static struct x87_result remainder_of(struct extended a, struct extended b, bool to_nearest,
                                      uint16_t control)
{
    if (extended_classify(a) == EXTENDED_INFINITE || extended_classify(b) == EXTENDED_ZERO) {
        return extended_invalid();
    }
    struct unrounded value = extended_unpack(a);
    uint16_t codes = 0;
    if (extended_classify(b) != EXTENDED_INFINITE) {
        codes = reduce(&value, extended_unpack(b), to_nearest);
    }
    struct x87_result result = extended_round(value, control);
    result.flags |= codes;
    return extended_note_denormals(result, a, b);
}

void fpu_fprem(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result result;
    if (!x87_screen_operands(x87, 2, false, &result)) {
        result = remainder_of(x87_get(x87, 0), x87_get(x87, 1),
                              insn->mnemonic == ZYDIS_MNEMONIC_FPREM1, x87->control);
    }
    uint16_t old_codes = x87->status & (X87_C0 | X87_C3);
    x87->status &= ~(X87_C0 | X87_C2 | X87_C3);
    bool completes = x87_signal(x87, result.flags);
    if (completes) {
        x87_set(x87, 0, result.value);
    }
    if (!completes || extended_classify(result.value) == EXTENDED_NAN) {
        x87->status |= old_codes; /* there is no quotient */
    }
}

/* A finite value, truncated, and limited to what can matter as an exponent. */
static int32_t scale_count(struct extended value)
{
    struct unrounded parts = extended_unpack(value);
    int integer_bits = parts.scale + EXTENDED_PRECISION;
    if (integer_bits <= 0) {
        return 0;
    }
    int32_t count = integer_bits > SCALE_LIMIT_BITS ? (int32_t)BIT(SCALE_LIMIT_BITS)
                                                    : (int32_t)(parts.significand >> -parts.scale);
    return value.negative ? -count : count;
}

static struct x87_result scale(struct extended value, struct extended count, uint16_t control)
{
    enum extended_class class = extended_classify(value);
    if (extended_classify(count) == EXTENDED_INFINITE) {
        if (class == (count.negative ? EXTENDED_INFINITE : EXTENDED_ZERO)) {
            return extended_invalid();
        }
        return (struct x87_result){.value = count.negative ? extended_zero(value.negative)
                                                           : extended_infinity(value.negative)};
    }
    if (class == EXTENDED_INFINITE) {
        return (struct x87_result){.value = value};
    }
    struct unrounded parts = extended_unpack(value);
    parts.scale += scale_count(count);
    return extended_round(parts, control);
}

void fpu_fscale(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result result;
    if (!x87_screen_operands(x87, 2, false, &result)) {
        struct extended value = x87_get(x87, 0);
        struct extended count = x87_get(x87, 1);
        result = extended_note_denormals(scale(value, count, x87->control), value, count);
    }
    if (x87_signal(x87, result.flags)) {
        x87_set(x87, 0, result.value);
    }
}

/* Returns the exponent of `*value`, and leaves its significand there. */
static struct x87_result extract_exponent(struct extended *value)
{
    struct extended original = *value;
    if (extended_classify(original) == EXTENDED_ZERO) {
        return (struct x87_result){extended_infinity(true), X87_ZERO_DIVIDE};
    }
    if (extended_classify(original) == EXTENDED_INFINITE) {
        return (struct x87_result){.value = extended_infinity(false)};
    }
    struct unrounded parts = extended_unpack(original);
    int exponent = parts.scale + EXTENDED_PRECISION - 1;
    *value = (struct extended){parts.significand, EXTENDED_BIAS, parts.negative};
    struct x87_result result = {
        .value = extended_from_integer(exponent < 0 ? -exponent : exponent, exponent < 0),
    };
    return extended_note_denormals(result, original, original);
}

void fpu_fxtract(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct extended significand = x87_get(x87, 0);
    struct x87_result exponent;
    if (x87_screen_operands(x87, 1, true, &exponent)) {
        significand = exponent.value;
    } else {
        exponent = extract_exponent(&significand);
    }
    if (x87_signal(x87, exponent.flags)) {
        x87_set(x87, 0, exponent.value);
        x87_push(x87, significand);
    }
}
