#include "random.h"

#include "machine/cpu/fpu/x87.h"

#include <string.h>
#include <xxhash.h>

#define FILL_RUN 32
#define X87_CONDITION_CODES (X87_C0 | X87_C1 | X87_C2 | X87_C3)

struct random random_for_case(uint64_t seed, uint64_t number)
{
    return (struct random){XXH3_64bits_withSeed(&number, sizeof(number), seed)};
}

uint64_t random_bits(struct random *random)
{
    random->state++;
    return XXH3_64bits(&random->state, sizeof(random->state));
}

uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_bits(random) % limit;
}

bool random_percent(struct random *random, unsigned percent)
{
    return random_below(random, 100) < percent;
}

uint64_t random_integer(struct random *random)
{
    static const uint8_t edges[] = {0, 7, 8, 15, 16, 31, 32, 63};
    uint64_t bits = random_bits(random);
    switch (random_below(random, 10)) {
    case 0:
        return 0;
    case 1:
        return bits % 70;
    case 2:
        return -(bits % 20);
    case 3:
        return BIT(RANDOM_CHOICE(random, edges)) + bits % 3 - 1;
    case 4:
        return -BIT(RANDOM_CHOICE(random, edges)) + bits % 3 - 1;
    case 5:
        return bits >> random_below(random, 64);
    case 6:
        return bits << random_below(random, 64);
    default:
        return bits;
    }
}

static uint64_t random_exponent(struct random *random, unsigned bits)
{
    uint64_t largest = BIT(bits) - 1;
    uint64_t bias = largest / 2;
    switch (random_below(random, 12)) {
    case 0:
        return 0;
    case 1:
        return largest;
    case 2:
        return 1 + random_below(random, 3);
    case 3:
        return largest - 1 - random_below(random, 3);
    case 4:
        return random_below(random, largest);
    case 5:
    case 6:
        return bias - 70 + random_below(random, 140);
    default:
        return bias - 4 + random_below(random, 10);
    }
}

static uint64_t random_fraction(struct random *random)
{
    return random_percent(random, 25) ? 0 : random_integer(random);
}

static uint64_t random_float(struct random *random, unsigned exponent_bits, unsigned fraction_bits)
{
    uint64_t top = random_below(random, 2) << exponent_bits;
    top |= random_exponent(random, exponent_bits);
    return top << fraction_bits | random_fraction(random) >> (64 - fraction_bits);
}

static void random_extended(struct random *random, uint8_t *bytes)
{
    struct extended value = {.negative = random_percent(random, 40)};
    value.exponent = random_exponent(random, 15);
    value.significand = random_fraction(random) >> 1;
    bool is_malformed = random_percent(random, 3);
    if ((value.exponent != 0) != is_malformed) {
        value.significand |= EXTENDED_INTEGER_BIT;
    }
    extended_store(bytes, value);
}

static uint64_t random_word(struct random *random, unsigned format)
{
    if (format == 0) {
        return random_float(random, 11, 52);
    }
    if (format == 1) {
        uint64_t low = random_float(random, 8, 23);
        return low | random_float(random, 8, 23) << 32;
    }
    return random_integer(random);
}

void random_fill(struct random *random, uint8_t *bytes, size_t size)
{
    if (size == X87_REGISTER_SIZE && random_percent(random, 80)) {
        random_extended(random, bytes);
        return;
    }
    unsigned format = random_below(random, 3);
    bool repeats = random_percent(random, 15);
    uint64_t word = 0;
    for (size_t at = 0; at < size; at += sizeof(word)) {
        word = repeats && at > 0 ? word : random_word(random, format);
        memcpy(bytes + at, &word, min_u64(sizeof(word), size - at));
    }
}

static void random_x87(struct random *random, struct x87_state *x87)
{
    static const uint16_t precisions[] = {0x000, 0x200, 0x300, 0x300};
    uint16_t control = RANDOM_CHOICE(random, precisions);
    control |= random_below(random, 4) << 10;
    control |= random_percent(random, 85) ? X87_EXCEPTIONS : random_bits(random) & X87_EXCEPTIONS;
    uint16_t status = random_bits(random) & (X87_TOP | X87_CONDITION_CODES);
    if (random_percent(random, 20)) {
        status |= random_bits(random) & (X87_EXCEPTIONS | X87_STACK_FAULT);
    }
    x87_set_words(x87, control, status, 0);
    unsigned depth = random_percent(random, 70) ? 7 : random_below(random, X87_REGISTER_COUNT + 1);
    for (unsigned i = 0; i < X87_REGISTER_COUNT; i++) {
        random_extended(random, x87->stack[i]);
        if (i >= depth) {
            x87_free(x87, i);
        }
    }
}

static void random_fpu(struct random *random, struct fpu *fpu)
{
    *fpu = (struct fpu){.mxcsr = (uint16_t)random_bits(random)};
    fpu->mxcsr |= random_percent(random, 90) ? MXCSR_MASKS : 0;
    fpu->mxcsr &= random_percent(random, 80) ? ~MXCSR_EXCEPTIONS : ~0u;
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        random_fill(random, fpu->ymm[i].u8, sizeof(fpu->ymm[i]));
    }
    random_x87(random, &fpu->x87);
}

static gva_t random_data_address(struct random *random, bool may_be_high)
{
    gva_t address = ARENA_DATA + random_below(random, ARENA_WRITABLE_SIZE / 8) * 8;
    return address + (may_be_high && random_percent(random, 50) ? ARENA_HIGH : 0);
}

static gva_t random_segment_base(struct random *random, bool in_64bit_mode)
{
    if (random_percent(random, 30)) {
        return (uint32_t)random_integer(random);
    }
    gva_t base = random_data_address(random, in_64bit_mode);
    return base - ARENA_WRITABLE_SIZE;
}

/* A page of values, repeated at distances that no address calculation would produce by mistake. */
static void random_data(struct random *random, uint8_t *data)
{
    const size_t period = 37 * FILL_RUN;
    for (size_t at = 0; at < period; at += FILL_RUN) {
        random_fill(random, data + at, FILL_RUN);
    }
    for (size_t at = period; at < ARENA_DATA_SIZE; at += period) {
        memcpy(data + at, data, min_u64(period, ARENA_DATA_SIZE - at));
    }
}

void random_snapshot(struct random *random, bool in_64bit_mode, struct snapshot *state)
{
    state->in_64bit_mode = in_64bit_mode;
    for (size_t i = 0; i < GPR_COUNT; i++) {
        bool is_pointer = random_percent(random, i == RSP ? 80 : 15);
        state->gpr[i] = is_pointer ? random_data_address(random, true) : random_integer(random);
    }
    /* Often just before the second page, so that instructions and blocks straddle it. */
    uint64_t lead = random_below(random, random_percent(random, 30) ? 24 : GUEST_PAGE_SIZE / 2);
    state->rip = ARENA_CODE + GUEST_PAGE_SIZE - lead;
    state->rip += in_64bit_mode && random_percent(random, 50) ? ARENA_HIGH : 0;
    state->rflags = FLAG_FIXED | FLAG_IF | (random_bits(random) & FLAGS_STATUS);
    state->rflags |= random_percent(random, 25) ? FLAG_DF : 0;
    state->rflags |= random_percent(random, 3) ? FLAG_AC : 0;
    state->fs_base = random_segment_base(random, in_64bit_mode);
    state->gs_base = random_segment_base(random, in_64bit_mode);
    random_fpu(random, &state->fpu);
    random_data(random, state->data);
}
