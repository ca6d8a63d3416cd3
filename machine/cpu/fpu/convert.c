#include "machine/cpu/fpu/convert.h"

#include "machine/cpu/emulate/operand.h"

#include <string.h>

#define DECIMAL_DIGITS 18
#define DECIMAL_LIMIT UINT64_C(1000000000000000000)
#define DECIMAL_SIGN 0x80u
/* In the escape opcodes D8 to DF, this bit marks an integer operand of up to 8 bytes. */
#define OPCODE_INTEGER 2

static bool is_decimal(const struct insn *insn)
{
    return insn->mnemonic == ZYDIS_MNEMONIC_FBLD || insn->mnemonic == ZYDIS_MNEMONIC_FBSTP;
}

static struct float_format format_of(size_t size)
{
    return size == sizeof(float) ? (struct float_format){24, 127} : (struct float_format){53, 1023};
}

static struct x87_result from_float(uint64_t bits, size_t size)
{
    struct float_format format = format_of(size);
    int fraction_bits = format.precision - 1;
    uint64_t fraction = bits % BIT(fraction_bits);
    int exponent = (int)(bits >> fraction_bits) & format_max_exponent(format);
    bool negative = sign_extend(bits, size) < 0;
    if (exponent == format_max_exponent(format)) {
        struct extended special = extended_infinity(negative);
        special.significand |= fraction << (EXTENDED_PRECISION - format.precision);
        return (struct x87_result){.value = special};
    }
    struct unrounded parts = {
        .significand = fraction | (exponent ? BIT(fraction_bits) : 0),
        .scale = (exponent ? exponent : 1) - format.bias - fraction_bits,
        .negative = negative,
    };
    return (struct x87_result){extended_round(parts, 0).value,
                               exponent == 0 && fraction != 0 ? X87_DENORMAL : 0};
}

static struct extended from_decimal(const uint8_t *bytes)
{
    uint64_t magnitude = 0;
    for (int digit = DECIMAL_DIGITS - 1; digit >= 0; digit--) {
        magnitude = magnitude * 10 + ((bytes[digit / 2] >> (digit % 2 * 4)) & 0xf);
    }
    return extended_from_integer(magnitude, bytes[DECIMAL_DIGITS / 2] & DECIMAL_SIGN);
}

struct x87_result convert_read_operand(struct cpu *cpu, const struct insn *insn)
{
    size_t size = insn_memory_operand(insn)->size;
    uint8_t bytes[X87_REGISTER_SIZE] = {0};
    segment_read(cpu, insn->memory.segment, operand_offset(cpu, insn), bytes, size);
    if (size == X87_REGISTER_SIZE) {
        return (struct x87_result){.value = is_decimal(insn) ? from_decimal(bytes)
                                                             : extended_load(bytes)};
    }
    uint64_t bits;
    memcpy(&bits, bytes, sizeof(bits));
    if (!(insn->encoding.opcode & OPCODE_INTEGER)) {
        return from_float(bits, size);
    }
    bool negative = sign_extend(bits, size) < 0;
    return (struct x87_result){
        .value = extended_from_integer((negative ? -bits : bits) & size_mask(size), negative)};
}

static uint16_t to_float(struct extended value, uint16_t control, uint8_t *bytes, size_t size)
{
    struct float_format format = format_of(size);
    struct x87_result result = {.value = value};
    if (extended_propagate_nan(value, value, &result) || value.exponent == EXTENDED_MAX_EXPONENT) {
        result.value.exponent = format_max_exponent(format);
    } else {
        result = extended_round_to(format, extended_unpack(value), control);
    }
    uint64_t bits = (uint64_t)result.value.exponent << (format.precision - 1);
    bits |= (result.value.significand & ~EXTENDED_INTEGER_BIT) >>
            (EXTENDED_PRECISION - format.precision);
    bits |= result.value.negative ? BIT(8 * size - 1) : 0;
    memcpy(bytes, &bits, size);
    return result.flags;
}

/* X87_INVALID, unless the rounded value's magnitude is below `limit`. */
static uint16_t to_magnitude(struct extended value, enum rounding rounding, uint64_t limit,
                             uint64_t *magnitude)
{
    if (extended_classify(value) > EXTENDED_NORMAL) {
        return X87_INVALID;
    }
    struct x87_result result = extended_round_to_integer(value, rounding);
    struct unrounded parts = extended_unpack(result.value);
    if (parts.scale > 0) {
        return X87_INVALID;
    }
    *magnitude = shift_right_sticky(parts.significand, -parts.scale);
    return *magnitude < limit ? result.flags : X87_INVALID;
}

static uint16_t to_integer(struct extended value, enum rounding rounding, uint8_t *bytes,
                           size_t size)
{
    uint64_t indefinite = BIT(8 * size - 1);
    uint64_t magnitude = 0;
    uint16_t flags = to_magnitude(value, rounding, indefinite + value.negative, &magnitude);
    uint64_t bits = value.negative ? -magnitude : magnitude;
    memcpy(bytes, flags & X87_INVALID ? &indefinite : &bits, size);
    return flags;
}

static uint16_t to_decimal(struct extended value, enum rounding rounding, uint8_t *bytes)
{
    uint64_t magnitude = 0;
    uint16_t flags = to_magnitude(value, rounding, DECIMAL_LIMIT, &magnitude);
    if (flags & X87_INVALID) {
        extended_store(bytes, extended_invalid().value);
        return flags;
    }
    for (size_t i = 0; i < DECIMAL_DIGITS / 2; i++, magnitude /= 100) {
        bytes[i] = magnitude % 10 | (magnitude / 10 % 10) << 4;
    }
    bytes[DECIMAL_DIGITS / 2] = value.negative ? DECIMAL_SIGN : 0;
    return flags;
}

uint16_t convert_to_operand(const struct insn *insn, struct extended value, uint16_t control,
                            uint8_t bytes[X87_REGISTER_SIZE])
{
    size_t size = insn_memory_operand(insn)->size;
    if (is_decimal(insn)) {
        return to_decimal(value, x87_rounding(control), bytes);
    }
    if (size == X87_REGISTER_SIZE) {
        extended_store(bytes, value);
        return 0;
    }
    if (insn->mnemonic == ZYDIS_MNEMONIC_FISTTP) {
        return to_integer(value, ROUND_TO_ZERO, bytes, size);
    }
    return insn->encoding.opcode & OPCODE_INTEGER
               ? to_integer(value, x87_rounding(control), bytes, size)
               : to_float(value, control, bytes, size);
}
