#include "noise.h"

#include "machine/cpu/insn.h"

#include <string.h>

#define POINTERS (BIT(RBX) | BIT(RBP) | BIT(RSP))
#define PREFIX_REX 0x40
#define PREFIX_VEX 0xc4
#define ESCAPE 0x0f
#define OPCODE_NOP 0x90

/* The upper bits of Knuth's linear congruential generator. */
static uint32_t random_below(uint64_t *state, uint32_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (*state >> 32) % bound;
}

static bool one_in(uint64_t *state, uint32_t odds)
{
    return random_below(state, odds) == 0;
}

/* Plain random bytes would seldom have a prefix or an escape. */
static void draw_candidate(uint64_t *state, bool in_64bit_mode, uint8_t *bytes)
{
    static const uint8_t prefixes[] = {0x66, 0x66, 0xf2, 0xf3};
    for (size_t i = 0; i < X86_MAX_INSTRUCTION_SIZE; i++) {
        bytes[i] = random_below(state, UINT8_MAX + 1);
    }
    if (one_in(state, 4)) {
        const uint8_t register_bits = 0xe0;
        bytes[0] = PREFIX_VEX;
        bytes[1] = (bytes[1] & register_bits) | (1 + random_below(state, 3));
        return;
    }
    if (one_in(state, 3)) {
        *bytes++ = prefixes[random_below(state, ARRAY_SIZE(prefixes))];
    }
    if (in_64bit_mode && one_in(state, 2)) {
        *bytes++ = PREFIX_REX | random_below(state, 16);
    }
    if (one_in(state, 3)) {
        *bytes = ESCAPE;
    }
}

static bool is_small(int64_t value)
{
    return value >= INT8_MIN && value <= INT8_MAX;
}

static bool stays_near_the_pointers(const struct insn *insn)
{
    const struct memory_operand *memory = &insn->memory;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        bool is_general = operand->kind == OPERAND_GPR || operand->kind == OPERAND_HIGH_BYTE;
        if (is_general && (operand->access & ACCESS_WRITE) && (BIT(operand->reg) & POINTERS)) {
            return false;
        }
        if (operand->kind == OPERAND_MEMORY && insn->form != FORM_ADDRESS &&
            !(memory->base < GPR_COUNT && (BIT(memory->base) & POINTERS) &&
              memory->index == NO_REGISTER && is_small(memory->displacement))) {
            return false;
        }
    }
    return true;
}

/* What tends to end a run is kept rare. */
static bool is_wanted(uint64_t *state, const struct insn *insn)
{
    switch (insn->form) {
    case FORM_JUMP:
    case FORM_JUMP_IF:
        return insn->operands[0].kind == OPERAND_IMMEDIATE &&
               is_small((int64_t)insn->immediate[0]) && one_in(state, 3);
    case FORM_HANDLER:
    case FORM_BRANCH_HANDLER:
    case FORM_CALL:
    case FORM_RETURN:
    case FORM_LEAVE:
    case FORM_FLAG:
        return one_in(state, 24);
    default:
        return stays_near_the_pointers(insn);
    }
}

void noise_generate(uint8_t *code, size_t size, uint64_t seed, bool in_64bit_mode)
{
    struct decoder decoder;
    decoder_init(&decoder, (struct cpu_model){0});
    memset(code, OPCODE_NOP, size);
    for (size_t used = 0; used + X86_MAX_INSTRUCTION_SIZE <= size;) {
        uint8_t bytes[X86_MAX_INSTRUCTION_SIZE];
        struct insn insn;
        draw_candidate(&seed, in_64bit_mode, bytes);
        if (decoder_decode(&decoder, in_64bit_mode, bytes, sizeof(bytes), &insn) == DECODE_OK &&
            is_wanted(&seed, &insn)) {
            memcpy(code + used, bytes, insn.length);
            used += insn.length;
        }
    }
}
