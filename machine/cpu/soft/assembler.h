/*
 * Writes x86-64 instructions. Zydis's encoder searches tables for each one, which would make up
 * most of the time of a boot; the few shapes that the translator needs are encoded directly.
 *
 * The caller provides room. Sizes are in bytes. Registers are the host's, numbered as `enum gpr`.
 */
#pragma once

#include "machine/cpu/insn.h"

struct assembler {
    uint8_t *at;
};

/* What the r/m field names: a register, or memory at base + index * scale + displacement. */
struct rm {
    bool is_memory;
    uint8_t base; /* for memory, may be NO_REGISTER */
    uint8_t index;
    uint8_t scale;
    int32_t displacement;
};

static inline struct rm rm_register(unsigned reg)
{
    return (struct rm){.base = reg, .index = NO_REGISTER};
}

static inline struct rm rm_indexed(unsigned base, unsigned index, unsigned scale,
                                   int32_t displacement)
{
    return (struct rm){true, base, index, scale, displacement};
}

static inline struct rm rm_memory(unsigned base, int32_t displacement)
{
    return rm_indexed(base, NO_REGISTER, 1, displacement);
}

/* Memory within 2 GiB of the code, for an instruction without an immediate. */
static inline struct rm rm_near(uintptr_t address)
{
    return rm_memory(BASE_RIP, (int32_t)address);
}

static inline bool fits_int32(int64_t value)
{
    return value == (int32_t)value;
}

/* In the order of their opcodes. */
enum alu {
    ALU_ADD,
    ALU_OR,
    ALU_ADC,
    ALU_SBB,
    ALU_AND,
    ALU_SUB,
    ALU_XOR,
    ALU_CMP,
};

enum shift {
    SHIFT_LEFT = 4,
    SHIFT_RIGHT = 5,
    SHIFT_RIGHT_SIGNED = 7,
};

/* Likewise. The lowest bit negates. */
enum condition {
    IF_OVERFLOW,
    IF_NO_OVERFLOW,
    IF_BELOW,
    IF_NOT_BELOW,
    IF_EQUAL,
    IF_NOT_EQUAL,
    IF_NOT_ABOVE,
    IF_ABOVE,
    IF_SIGN,
    IF_NO_SIGN,
    IF_PARITY,
    IF_NO_PARITY,
    IF_LESS,
    IF_NOT_LESS,
    IF_NOT_GREATER,
    IF_GREATER,
    ALWAYS,
};

static inline enum condition condition_negate(enum condition condition)
{
    return condition ^ 1;
}

enum prefix {
    PREFIX_FS = 0x64,
    PREFIX_GS = 0x65,
    PREFIX_ADDRESS_SIZE = 0x67,
    PREFIX_REP = 0xf3,
};

/* By their opcodes. Each takes an MMX register first, and another or memory second. */
enum mmx_operation {
    MMX_SHUFFLE_WORDS = 0x70,  /* an immediate follows */
    MMX_STORE_LOW_HALF = 0x7e, /* to a general register */
    MMX_SUBTRACT_WORDS = 0xd9, /* these two saturate */
    MMX_ADD_WORDS = 0xdd,
};

void asm_prefix(struct assembler *a, enum prefix prefix);

/*
 * Any instruction, up to its immediate. `reg` fills the reg field, and `encoding->vvvv` is not
 * inverted. Without a ModRM byte, `rm` is the register that is added to the opcode. `needs_rex`
 * makes byte registers 4 to 7 mean spl to dil.
 */
void asm_encode(struct assembler *a, const struct encoding *encoding, unsigned reg, struct rm rm,
                bool needs_rex);
void asm_immediate(struct assembler *a, uint64_t value, unsigned size);

/* A guest's instruction in full, with each operand that its encoding names in `places`. */
void asm_insn(struct assembler *a, const struct insn *insn, const struct rm *places);

/* These leave the flags alone. */
void asm_load(struct assembler *a, unsigned size, unsigned reg, struct rm source);
void asm_store(struct assembler *a, unsigned size, struct rm target, unsigned reg);
void asm_load_constant(struct assembler *a, unsigned reg, uint64_t value);
void asm_store_constant(struct assembler *a, unsigned size, struct rm target, int32_t value);
void asm_zero_extend(struct assembler *a, unsigned source_size, unsigned reg, struct rm source);
void asm_sign_extend(struct assembler *a, unsigned source_size, unsigned reg, struct rm source);
void asm_lea(struct assembler *a, unsigned size, unsigned reg, struct rm address);
void asm_exchange(struct assembler *a, unsigned first, unsigned second);
void asm_rotate_right(struct assembler *a, unsigned size, unsigned reg, struct rm source,
                      unsigned count);
void asm_move_if(struct assembler *a, enum condition condition, unsigned size, unsigned reg,
                 struct rm source);
void asm_set_if(struct assembler *a, enum condition condition, unsigned reg);
void asm_lahf(struct assembler *a);
void asm_push(struct assembler *a, unsigned reg);
void asm_pop(struct assembler *a, unsigned reg);
void asm_load_vector(struct assembler *a, unsigned ymm, struct rm source);
void asm_store_vector(struct assembler *a, struct rm target, unsigned ymm);
void asm_vzeroupper(struct assembler *a);
void asm_load_mxcsr(struct assembler *a, struct rm source);
void asm_store_mxcsr(struct assembler *a, struct rm target);
void asm_extract_bits(struct assembler *a, unsigned reg, unsigned source, struct rm mask);
void asm_mmx(struct assembler *a, enum mmx_operation operation, unsigned mm, struct rm other);

/* Pads with int3, so the code before it must not fall through. */
void asm_align(struct assembler *a, size_t alignment);

/* These change them. */
void asm_alu(struct assembler *a, enum alu operation, unsigned size, unsigned reg,
             struct rm source);
void asm_alu_constant(struct assembler *a, enum alu operation, unsigned size, struct rm target,
                      int32_t value);
void asm_test(struct assembler *a, unsigned size, unsigned reg);
void asm_test_byte(struct assembler *a, struct rm operand, uint8_t mask);
void asm_test_ah(struct assembler *a, uint8_t mask);
void asm_shift(struct assembler *a, enum shift operation, unsigned size, unsigned reg,
               unsigned count);
void asm_increment(struct assembler *a, unsigned reg);
void asm_decrement(struct assembler *a, unsigned reg);
void asm_sahf(struct assembler *a);

/* The place of a jump's 32-bit displacement, by which it can be given another target. */
struct jump {
    uint8_t *displacement;
};

/* `target` may be NULL, to be set later. */
struct jump asm_jump(struct assembler *a, enum condition condition, const uint8_t *target);
void asm_set_target(struct jump jump, const uint8_t *target);
void asm_jump_indirect(struct assembler *a, struct rm target);
struct jump asm_call(struct assembler *a, const uint8_t *target);
void asm_call_indirect(struct assembler *a, struct rm target);
/* Loads the address that asm_set_target() is given. */
struct jump asm_load_code_address(struct assembler *a, unsigned reg);
void asm_return(struct assembler *a);

/* Likewise, with an 8-bit displacement. */
struct short_jump {
    uint8_t *displacement;
};

struct short_jump asm_jump_short(struct assembler *a);
struct short_jump asm_jump_if_rcx_is_zero(struct assembler *a);
void asm_set_short_target(struct short_jump jump, const uint8_t *target);
