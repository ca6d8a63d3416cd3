/* How far the results that the model defines for itself may be from the host's. */
#include "machine/cpu/fpu/x87.h"
#include "oracle.h"

#include <math.h>
#include <string.h>

#define RECIPROCALS "*rcp[ps]s *rsqrt[ps]s"
#define TRIGONOMETRIC "fsin fcos fsincos fptan"
#define TRANSCENDENTALS TRIGONOMETRIC " fpatan f2xm1 fyl2x fyl2xp1"
#define DOT_PRODUCTS "dpp[sd] vdpp[sd]"
#define IMAGE_STORES "fnstenv fnsave fxsave* xsave*"

/* The SDM's bounds, with a unit more for our own rounding. */
#define RECIPROCAL_ERROR (1.5 * 0x1p-12 + 0x1p-23)
#define TRANSCENDENTAL_ULPS 3
/* Processors reduce an angle by a pi of 66 bits. */
#define ANGLE_ERROR 0x1p-65L

bool oracle_is_approximate(ZydisMnemonic mnemonic)
{
    return mnemonic_is(mnemonic, RECIPROCALS " " TRANSCENDENTALS " " DOT_PRODUCTS " " IMAGE_STORES
                                             " bswap fprem*");
}

static void tolerate_reciprocals(const union vector_register *actual,
                                 union vector_register *expected)
{
    for (size_t i = 0; i < ARRAY_SIZE(actual->u32); i++) {
        float ours;
        float hosts;
        memcpy(&ours, &actual->u32[i], sizeof(ours));
        memcpy(&hosts, &expected->u32[i], sizeof(hosts));
        bool is_close = isnormal(hosts) && fabs((double)ours / hosts - 1) <= RECIPROCAL_ERROR;
        /* At the edge of the normal range, either may be flushed to zero. */
        bool is_at_edge = (ours == 0) != (hosts == 0) &&
                          fabs((double)ours + hosts) <= 0x1p-126 * (1 + RECIPROCAL_ERROR);
        if (is_close || is_at_edge) {
            expected->u32[i] = actual->u32[i];
        }
    }
}

static bool is_nan(uint64_t bits, size_t size)
{
    uint64_t infinity = size == sizeof(float) ? 0x7f800000 : UINT64_C(0x7ff) << 52;
    return (bits & size_mask(size) >> 1) > infinity;
}

static void tolerate_nans(const union vector_register *actual, union vector_register *expected,
                          size_t size)
{
    for (size_t at = 0; at < sizeof(*actual); at += size) {
        uint64_t ours = 0;
        uint64_t hosts = 0;
        memcpy(&ours, actual->u8 + at, size);
        memcpy(&hosts, expected->u8 + at, size);
        if (is_nan(ours, size) && is_nan(hosts, size)) {
            memcpy(expected->u8 + at, &ours, size);
        }
    }
}

static long double x87_number(const struct x87_state *x87, unsigned index)
{
    long double number = 0;
    memcpy(&number, x87->stack[index], X87_REGISTER_SIZE);
    return number;
}

static bool is_outside_domain(const struct instruction *instruction, long double operand)
{
    long double limit = instruction_is(instruction, "f2xm1")     ? 1
                        : instruction_is(instruction, "fyl2xp1") ? 1 - sqrtl(2) / 2
                                                                 : INFINITY;
    return fabsl(operand) > limit;
}

static bool is_near(const struct instruction *instruction, long double operand, long double ours,
                    long double hosts)
{
    if (signbit(ours) != signbit(hosts) && ours == hosts) {
        return false;
    }
    if (isinf(ours) || isinf(hosts)) {
        return nextafterl(ours, hosts) == hosts;
    }
    long double magnitude = fmaxl(fabsl(ours), fabsl(hosts));
    long double bound = TRANSCENDENTAL_ULPS * (magnitude - nextafterl(magnitude, 0));
    if (instruction_is(instruction, TRIGONOMETRIC)) {
        long double slope = instruction_is(instruction, "fptan") ? 1 + fabsl(ours * hosts) : 1;
        bound += fabsl(operand) < 1 ? 0 : fabsl(operand) * ANGLE_ERROR * slope;
    }
    return fabsl(ours - hosts) <= bound;
}

static void adopt_status(const struct x87_state *actual, struct x87_state *expected, uint16_t bits)
{
    x87_set_words(expected, expected->control, (expected->status & ~bits) | (actual->status & bits),
                  expected->tags);
}

static void tolerate_transcendental(const struct instruction *instruction,
                                    const struct x87_state *before, const struct x87_state *actual,
                                    struct x87_state *expected)
{
    long double operand = x87_number(before, 0);
    if (is_outside_domain(instruction, operand)) {
        *expected = *actual;
        return;
    }
    for (unsigned i = 0; i < 2; i++) {
        if (is_near(instruction, operand, x87_number(actual, i), x87_number(expected, i))) {
            memcpy(expected->stack[i], actual->stack[i], X87_REGISTER_SIZE);
        }
    }
    /* These describe the last rounding of an approximation. */
    if (expected->status & X87_INEXACT) {
        adopt_status(actual, expected, X87_C1 | X87_INEXACT | X87_UNDERFLOW);
    }
}

/* Hosts stop a partial remainder at different points, but must agree that it is partial. */
static void tolerate_remainder(const struct x87_state *actual, struct x87_state *expected)
{
    long double divisor = x87_number(expected, 1);
    if ((actual->status & expected->status & X87_C2) &&
        fmodl(x87_number(actual, 0), divisor) == fmodl(x87_number(expected, 0), divisor)) {
        memcpy(expected->stack[0], actual->stack[0], X87_REGISTER_SIZE);
        adopt_status(actual, expected, X87_C0 | X87_C1 | X87_C3);
    }
}

static void adopt_bytes(const struct snapshot *actual, struct snapshot *expected, gva_t address,
                        size_t size)
{
    if (arena_holds(address, size, ARENA_WRITABLE_SIZE)) {
        uint64_t offset = arena_offset(address, ARENA_DATA);
        memcpy(expected->data + offset, actual->data + offset, size);
    }
}

/* The last instruction's pointers, MXCSR_MASK and XSTATE_BV. test_floating_point.c has them. */
static void tolerate_image(const struct instruction *instruction, gva_t address,
                           const struct snapshot *actual, struct snapshot *expected)
{
    if (instruction_is(instruction, "fn*")) {
        size_t field = instruction->info.operand_width == 16 ? 2 : 4;
        adopt_bytes(actual, expected, address + 3 * field, 4 * field);
        return;
    }
    adopt_bytes(actual, expected, address + 6, 18);
    adopt_bytes(actual, expected, address + 28, 4);
    if (instruction_is(instruction, "xsave*")) {
        adopt_bytes(actual, expected, address + 512, 1);
    }
}

void oracle_tolerate(const struct instruction *instruction, const struct snapshot *before,
                     const struct outcome *actual, struct outcome *expected)
{
    if (expected->state.rip == before->rip || !oracle_is_approximate(instruction->info.mnemonic)) {
        return;
    }
    const struct fpu *ours = &actual->state.fpu;
    struct fpu *hosts = &expected->state.fpu;
    const ZydisDecodedOperand *first = &instruction->operands[0];
    if (instruction_is(instruction, IMAGE_STORES)) {
        tolerate_image(instruction, operand_address(instruction, first, before), &actual->state,
                       &expected->state);
    } else if (instruction_is(instruction, TRANSCENDENTALS)) {
        tolerate_transcendental(instruction, &before->fpu.x87, &ours->x87, &hosts->x87);
    } else if (instruction_is(instruction, "fprem*")) {
        tolerate_remainder(&ours->x87, &hosts->x87);
    } else if (instruction_is(instruction, RECIPROCALS)) {
        size_t reg = (uint8_t)ZydisRegisterGetId(first->reg.value);
        tolerate_reciprocals(&ours->ymm[reg], &hosts->ymm[reg]);
    } else if (instruction_is(instruction, DOT_PRODUCTS)) {
        size_t reg = (uint8_t)ZydisRegisterGetId(first->reg.value);
        tolerate_nans(&ours->ymm[reg], &hosts->ymm[reg], first->element_size / 8);
    } else if (first->size == 16) {
        enum gpr reg = register_number(first->reg.value); /* of bswap */
        memcpy(&expected->state.gpr[reg], &actual->state.gpr[reg], sizeof(uint16_t));
    }
}
