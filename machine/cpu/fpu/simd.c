/*
 * SSE and AVX arithmetic whose results differ between processors: the approximate reciprocals,
 * and the dot products, which may add in any order and so choose any of several NaNs.
 */
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/fpu/extended.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/mmu.h"

#include <string.h>

#define FLOAT_FRACTION_BITS 23
#define FLOAT_BIAS 127
#define FLOAT_SIGN 0x80000000u
#define FLOAT_INFINITY 0x7f800000u
#define FLOAT_QUIET 0x00400000u
#define FLOAT_INTEGER_BIT 0x00800000u
#define FLOAT_INDEFINITE (FLOAT_SIGN | FLOAT_INFINITY | FLOAT_QUIET)
#define DOT_PRODUCT_INPUT_SHIFT 4

static union vector_register read_source(struct cpu *cpu, const struct insn *insn, unsigned index)
{
    const struct operand *operand = &insn->operands[index];
    if (operand->kind == OPERAND_VECTOR) {
        return cpu->fpu.ymm[operand->reg];
    }
    gva_t address = segment_linear_address(cpu, insn->memory.segment, operand_offset(cpu, insn),
                                           operand->size, ACCESS_READ);
    if (insn->is_aligned && address % operand->size != 0) {
        cpu_raise(cpu, VECTOR_GP, 0);
    }
    segment_check_alignment(cpu, address, operand->size);
    union vector_register value = {0};
    mmu_read(cpu, address, &value, operand->size, mmu_current_privilege(cpu));
    return value;
}

/* A 128-bit result clears the upper half under VEX, and otherwise leaves it. */
static void write_destination(struct cpu *cpu, const struct insn *insn,
                              const union vector_register *value)
{
    union vector_register *destination = &cpu->fpu.ymm[insn->operands[0].reg];
    if (insn->encoding.is_vex) {
        *destination = (union vector_register){0};
    }
    memcpy(destination, value, insn->operands[0].size);
}

static int exponent_of(uint32_t bits)
{
    return (int)((bits & FLOAT_INFINITY) >> FLOAT_FRACTION_BITS) - FLOAT_BIAS;
}

static uint32_t significand_of(uint32_t bits)
{
    return bits % FLOAT_INTEGER_BIT + FLOAT_INTEGER_BIT;
}

/* `significand` is from 2^23 to 2^24, both included. A result that is not normal becomes 0. */
static uint32_t compose(int exponent, uint32_t significand)
{
    int64_t bits = (int64_t)(exponent + FLOAT_BIAS - 1) * FLOAT_INTEGER_BIT + significand;
    return bits < FLOAT_INTEGER_BIT ? 0 : (uint32_t)bits;
}

/* 1/x, truncated. Like the processor's, it takes denormals as zero and ignores MXCSR. */
static uint32_t reciprocal(uint32_t bits)
{
    uint32_t sign = bits & FLOAT_SIGN;
    uint32_t magnitude = bits & ~FLOAT_SIGN;
    if (magnitude > FLOAT_INFINITY) {
        return bits | FLOAT_QUIET;
    }
    if (magnitude < FLOAT_INTEGER_BIT) {
        return sign | FLOAT_INFINITY;
    }
    uint32_t quotient = BIT(2 * FLOAT_FRACTION_BITS + 1) / significand_of(bits);
    return sign | compose(-exponent_of(bits) - 1, quotient);
}

/* 1/sqrt(x), likewise. */
static uint32_t reciprocal_root(uint32_t bits)
{
    uint32_t magnitude = bits & ~FLOAT_SIGN;
    if (magnitude > FLOAT_INFINITY || magnitude < FLOAT_INTEGER_BIT || bits == FLOAT_INFINITY) {
        return reciprocal(bits);
    }
    if (bits & FLOAT_SIGN) {
        return FLOAT_INDEFINITE;
    }
    int odd = exponent_of(bits) & 1;
    uint128_t one = (uint128_t)1 << (3 * FLOAT_FRACTION_BITS + 2 - odd);
    uint32_t root = integer_square_root(one / significand_of(bits));
    return compose(-(exponent_of(bits) - odd) / 2 - 1, root);
}

static void approximate(struct cpu *cpu, const struct insn *insn, uint32_t (*function)(uint32_t))
{
    fpu_check_usable(cpu, vector_unit(insn));
    unsigned last = insn->operand_count - 1;
    union vector_register source = read_source(cpu, insn, last);
    /* A scalar form takes its other lanes from the operand before the source. */
    union vector_register result = cpu->fpu.ymm[insn->operands[last - 1].reg];
    bool is_scalar = insn->encoding.mandatory_prefix != 0;
    size_t lanes = is_scalar ? 1 : vector_size(insn) / sizeof(uint32_t);
    for (size_t i = 0; i < lanes; i++) {
        result.u32[i] = function(source.u32[i]);
    }
    write_destination(cpu, insn, &result);
}

void fpu_reciprocal(struct cpu *cpu, const struct insn *insn)
{
    approximate(cpu, insn, reciprocal);
}

void fpu_reciprocal_root(struct cpu *cpu, const struct insn *insn)
{
    approximate(cpu, insn, reciprocal_root);
}

/* One scalar operation on the host, under `*mxcsr`, which gains its flags. */
#define HOST_SCALAR(mnemonic, left, right, mxcsr)                                     \
    do {                                                                              \
        uint32_t saved;                                                               \
        __asm__("stmxcsr %1; ldmxcsr %2; " mnemonic " %3, %0; stmxcsr %2; ldmxcsr %1" \
                : "+x"(left), "=m"(saved), "+m"(*(mxcsr))                             \
                : "x"(right));                                                        \
    } while (0)

static uint64_t multiply(uint64_t left, uint64_t right, size_t size, uint32_t *mxcsr)
{
    if (size == sizeof(double)) {
        HOST_SCALAR("mulsd", left, right, mxcsr);
    } else {
        HOST_SCALAR("mulss", left, right, mxcsr);
    }
    return left;
}

static uint64_t add(uint64_t left, uint64_t right, size_t size, uint32_t *mxcsr)
{
    if (size == sizeof(double)) {
        HOST_SCALAR("addsd", left, right, mxcsr);
    } else {
        HOST_SCALAR("addss", left, right, mxcsr);
    }
    return left;
}

/* Ends one round of a dot product, each of which can trap. Clears the flags of `*host_mxcsr`. */
static void finish_round(struct cpu *cpu, uint32_t *host_mxcsr)
{
    uint32_t reported;
    bool traps = fpu_simd_traps(cpu->fpu.mxcsr, *host_mxcsr, &reported);
    cpu->fpu.mxcsr |= reported;
    if (traps) {
        cpu_raise(cpu, cpu->cr4 & CR4_OSXMMEXCPT ? VECTOR_XM : VECTOR_UD, 0);
    }
    *host_mxcsr &= ~MXCSR_EXCEPTIONS;
}

/* Adds neighbours first, with the lower one on the left, as the SDM's pseudocode does. */
void fpu_dot_product(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, vector_unit(insn));
    unsigned last = insn->operand_count - 2;
    union vector_register right = read_source(cpu, insn, last);
    union vector_register left = read_source(cpu, insn, last - 1);
    bool is_double =
        insn->mnemonic == ZYDIS_MNEMONIC_DPPD || insn->mnemonic == ZYDIS_MNEMONIC_VDPPD;
    size_t size = is_double ? sizeof(double) : sizeof(float);
    size_t lanes = vector_size(insn) / size;
    size_t group = XMM_SIZE / size;
    uint32_t mxcsr = fpu_simd_trial_mxcsr(cpu->fpu.mxcsr);

    uint64_t terms[YMM_SIZE / sizeof(float)] = {0};
    for (size_t i = 0; i < lanes; i++) {
        if (insn->immediate[0] & BIT(DOT_PRODUCT_INPUT_SHIFT + i % group)) {
            terms[i] = is_double ? multiply(left.u64[i], right.u64[i], size, &mxcsr)
                                 : multiply(left.u32[i], right.u32[i], size, &mxcsr);
        }
    }
    finish_round(cpu, &mxcsr);
    for (size_t distance = 1; distance < group; distance *= 2) {
        for (size_t i = 0; i < lanes; i += 2 * distance) {
            terms[i] = add(terms[i], terms[i + distance], size, &mxcsr);
        }
        finish_round(cpu, &mxcsr);
    }
    union vector_register result = {0};
    for (size_t i = 0; i < lanes; i++) {
        if (insn->immediate[0] & BIT(i % group)) {
            memcpy(result.u8 + i * size, &terms[i - i % group], size);
        }
    }
    write_destination(cpu, insn, &result);
}

/* vzeroupper and vzeroall in 32-bit code. The host, in 64-bit mode, would clear all sixteen. */
void fpu_zero_legacy_vectors(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, UNIT_AVX);
    size_t kept = insn->mnemonic == ZYDIS_MNEMONIC_VZEROUPPER ? XMM_SIZE : 0;
    for (size_t i = 0; i < LEGACY_VECTOR_COUNT; i++) {
        memset(cpu->fpu.ymm[i].u8 + kept, 0, YMM_SIZE - kept);
    }
}
