/*
 * The x87's transcendental functions. Processors approximate them, each in its own way; here they
 * are correctly rounded, which gives one result whatever the host and the version of MPFR.
 */
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"

#include <mpfr.h>

/* Results are truncated to this many bits, then rounded once by extended_round(). */
#define WORKING_PRECISION 72
#define TRIGONOMETRIC_LIMIT_EXPONENT (EXTENDED_BIAS + 63)

typedef int unary_function(mpfr_ptr result, mpfr_srcptr operand, mpfr_rnd_t rounding);

static void to_mpfr(mpfr_ptr number, struct extended value)
{
    if (extended_classify(value) == EXTENDED_INFINITE) {
        mpfr_set_inf(number, 1);
    } else {
        struct unrounded parts = extended_unpack(value);
        mpfr_set_ui_2exp(number, (uint64_t)parts.significand, parts.scale, MPFR_RNDZ);
    }
    mpfr_setsign(number, number, value.negative, MPFR_RNDZ);
}

/* Takes the integer part out of `number`, which is positive and below 2^64. */
static uint64_t take_integer_part(mpfr_ptr number)
{
    uint64_t integer = mpfr_get_ui(number, MPFR_RNDZ);
    mpfr_frac(number, number, MPFR_RNDZ);
    return integer;
}

/* Rounds, and destroys, a result that was truncated to the working precision. */
static struct x87_result from_mpfr(mpfr_ptr number, bool is_inexact, uint16_t control)
{
    bool negative = mpfr_signbit(number);
    if (mpfr_nan_p(number)) {
        return extended_invalid();
    }
    if (!mpfr_regular_p(number)) {
        return (struct x87_result){.value = mpfr_inf_p(number) ? extended_infinity(negative)
                                                               : extended_zero(negative)};
    }
    struct unrounded parts = {.scale = (int32_t)mpfr_get_exp(number) - 128, .negative = negative};
    mpfr_abs(number, number, MPFR_RNDZ);
    mpfr_set_exp(number, 64);
    parts.significand = (uint128_t)take_integer_part(number) << 64;
    mpfr_mul_2ui(number, number, 64, MPFR_RNDZ);
    parts.significand |= take_integer_part(number) | is_inexact;
    return extended_round(parts, control);
}

static struct x87_result evaluate(unary_function *function, struct extended value, uint16_t control)
{
    MPFR_DECL_INIT(operand, EXTENDED_PRECISION);
    MPFR_DECL_INIT(result, WORKING_PRECISION);
    to_mpfr(operand, value);
    bool is_inexact = function(result, operand, MPFR_RNDZ) != 0;
    return extended_note_denormals(from_mpfr(result, is_inexact, control), value, value);
}

/* Returns what replaces ST(0). fptan and fsincos then push `*pushed`. */
static struct x87_result trigonometric(ZydisMnemonic mnemonic, struct extended angle,
                                       uint16_t control, struct extended *pushed)
{
    if (mnemonic == ZYDIS_MNEMONIC_FPTAN) {
        *pushed = extended_from_integer(1, false);
        return evaluate(mpfr_tan, angle, control);
    }
    struct x87_result result =
        evaluate(mnemonic == ZYDIS_MNEMONIC_FCOS ? mpfr_cos : mpfr_sin, angle, control);
    if (mnemonic == ZYDIS_MNEMONIC_FSINCOS) {
        struct x87_result cosine = evaluate(mpfr_cos, angle, control);
        *pushed = cosine.value;
        result.flags = (result.flags & ~X87_C1) | cosine.flags;
    }
    return result;
}

void fpu_trigonometric(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    bool pushes =
        insn->mnemonic == ZYDIS_MNEMONIC_FPTAN || insn->mnemonic == ZYDIS_MNEMONIC_FSINCOS;
    struct extended angle = x87_get(x87, 0);
    struct x87_result result;
    struct extended pushed = {0};
    x87->status &= ~X87_C2;
    if (!x87_screen_operands(x87, 1, pushes, &result)) {
        if (extended_classify(angle) == EXTENDED_NORMAL &&
            angle.exponent >= TRIGONOMETRIC_LIMIT_EXPONENT) {
            x87_signal(x87, X87_C2);
            return;
        }
        result = trigonometric(insn->mnemonic, angle, x87->control, &pushed);
    }
    if (x87_signal(x87, result.flags)) {
        x87_set(x87, 0, result.value);
        if (pushes) {
            x87_push(x87, extended_classify(result.value) == EXTENDED_NAN ? result.value : pushed);
        }
    }
}

static bool is_finite_beyond_one(struct extended value)
{
    return extended_classify(value) == EXTENDED_NORMAL && value.exponent >= EXTENDED_BIAS &&
           (value.exponent > EXTENDED_BIAS || value.significand > EXTENDED_INTEGER_BIT);
}

void fpu_f2xm1(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result result;
    if (!x87_screen_operands(x87, 1, false, &result)) {
        /* Beyond 1 the result is undefined, and processors return the operand. */
        struct extended value = x87_get(x87, 0);
        result = is_finite_beyond_one(value) ? (struct x87_result){value, X87_INEXACT}
                                             : evaluate(mpfr_exp2m1, value, x87->control);
    }
    if (x87_signal(x87, result.flags)) {
        x87_set(x87, 0, result.value);
    }
}

/* Sets `product` to y * logarithm(x), truncated. Returns whether that is inexact. */
static bool multiply_by_logarithm(mpfr_ptr product, unary_function *logarithm, mpfr_srcptr x,
                                  mpfr_srcptr y)
{
    MPFR_DECL_INIT(upper_bound, WORKING_PRECISION);
    /* An inexact logarithm is irrational, so its two bounds come to give the same product. */
    for (mpfr_prec_t precision = 2L * WORKING_PRECISION;; precision *= 2) {
        mpfr_t factor;
        mpfr_init2(factor, precision);
        bool is_irrational = logarithm(factor, x, MPFR_RNDZ) != 0;
        bool is_inexact = mpfr_mul(product, y, factor, MPFR_RNDZ) != 0;
        (mpfr_signbit(factor) ? mpfr_nextbelow : mpfr_nextabove)(factor);
        mpfr_mul(upper_bound, y, factor, MPFR_RNDZ);
        mpfr_clear(factor);
        if (!is_irrational || mpfr_equal_p(product, upper_bound)) {
            return is_irrational || is_inexact;
        }
    }
}

static struct x87_result evaluate_pair(ZydisMnemonic mnemonic, struct extended st0,
                                       struct extended st1, uint16_t control)
{
    MPFR_DECL_INIT(x, EXTENDED_PRECISION);
    MPFR_DECL_INIT(y, EXTENDED_PRECISION);
    MPFR_DECL_INIT(number, WORKING_PRECISION);
    to_mpfr(x, st0);
    to_mpfr(y, st1);
    bool is_inexact;
    if (mnemonic == ZYDIS_MNEMONIC_FPATAN) {
        is_inexact = mpfr_atan2(number, y, x, MPFR_RNDZ) != 0;
    } else {
        unary_function *logarithm = mnemonic == ZYDIS_MNEMONIC_FYL2X ? mpfr_log2 : mpfr_log2p1;
        is_inexact = multiply_by_logarithm(number, logarithm, x, y);
    }
    bool divides_by_zero = mpfr_inf_p(number) && !mpfr_inf_p(x) && !mpfr_inf_p(y);
    struct x87_result result = from_mpfr(number, is_inexact, control);
    result.flags |= divides_by_zero ? X87_ZERO_DIVIDE : 0;
    return extended_note_denormals(result, st0, st1);
}

/* fpatan, fyl2x and fyl2xp1. */
void fpu_transcendental_pair(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result result;
    if (!x87_screen_operands(x87, 2, false, &result)) {
        result = evaluate_pair(insn->mnemonic, x87_get(x87, 0), x87_get(x87, 1), x87->control);
    }
    if (x87_signal(x87, result.flags)) {
        x87_set(x87, 1, result.value);
        x87_pop(x87);
    }
}
