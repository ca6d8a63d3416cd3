#include "plot.h"

#include "aim.h"
#include "base/alloc.h"
#include "machine/kvm/write_insn.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* The last blocks are functions, each of which calls only later ones. */
#define BLOCK_COUNT 16
#define FIRST_FUNCTION 11
#define BLOCK_SIZE 320
#define ROOM_FOR_AN_ITEM 112
#define ROOM_FOR_AN_ENDING 64
#define MAX_ITEMS 7
#define MAX_OVERLAP 80
#define MAX_LAPS 12
#define FAULT_PERCENT 3
#define SOFT_PERCENT 3 /* of the instructions that only `soft` runs, those that are kept */
#define BAD_TARGET_PERCENT 4
#define CONDITION_COUNT 16

#define PREFIX_REX 0x40
#define REX_W 8
#define REX_R 4
#define REX_B 1
#define MODRM_REGISTERS 0xc0
#define ESCAPE 0x0f
#define OPCODE_CMOV 0x40
#define OPCODE_PUSH 0x50
#define OPCODE_POP 0x58
#define OPCODE_JUMP_IF 0x80
#define OPCODE_MOV_IMMEDIATE 0xb8
#define OPCODE_RET 0xc3
#define OPCODE_LOOPNE 0xe0 /* then loope, loop and jrcxz */
#define OPCODE_CALL 0xe8
#define OPCODE_JUMP 0xe9
#define OPCODE_INDIRECT 0xff
#define INDIRECT_CALL (2 << 3)
#define INDIRECT_JUMP (4 << 3)
#define MODRM_BELOW_STACK 0x44, 0x24, 0xf8                 /* [rsp - 8] */
#define SAVE_STACK_POINTER 0xc4, 0x61, 0xf9, 0x6e, 0xfc    /* vmovq xmm15, rsp */
#define RESTORE_STACK_POINTER 0xc4, 0x61, 0xf9, 0x7e, 0xfc /* vmovq rsp, xmm15 */
#define DECREMENT_ECX 0xff, 0xc9
#define JUMP_IF_NOT_ZERO 0x75
#define REP_MOVSB 0xf3, 0xa4
#define REP_MOVSQ 0xf3, 0x48, 0xa5

/* Each program mixes some of these. Many leave flags undefined, which others then read. */
static const char *const families[] = {
    "*",
    "add sub and or xor cmp test inc dec neg not mov movzx movsx* lea xchg",
    "mov movzx add cmp",
    "adc sbb cmov* set* lahf sahf cmc stc clc rc[lr] ad[co]x",
    "adc cmov* set* lahf",
    "sh[lr]* sar* ro[lr]* bt* bs[fr] *mul *div xadd cmpxchg* *cnt c[bwdq][wdqo]* bls* bzhi andn",
    "movs[bwdq] stos* lods* scas* cmps[bwdq] cld xlat",
    "*comis* *ptest *movd *movq *pextr* *pinsr* *cvt*si* *movmsk* *pcmp?str* vzero*",
    "*movnt* *movap? *movdq? *maskmov* *gather* *mxcsr",
};

struct family {
    size_t *indices; /* of forms */
    size_t count;
};

struct plot {
    const struct forms *forms;
    struct family families[ARRAY_SIZE(families)];
    const struct family *mixture[4];
    struct random *random;
    struct program *program;
    gva_t first_block;
    struct snapshot scratch; /* registers to aim by; `rip` is the end of the code so far */
};

struct plot *plot_create(const struct forms *forms)
{
    struct plot *plot = aligned_alloc(_Alignof(struct plot), sizeof(*plot));
    assert(plot);
    *plot = (struct plot){.forms = forms};
    for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
        struct family *family = &plot->families[i];
        family->indices = alloc_resize(NULL, forms->count, sizeof(size_t));
        for (size_t form = 0; form < forms->count; form++) {
            if (mnemonic_is(forms->items[form].mnemonic, families[i])) {
                family->indices[family->count++] = form;
            }
        }
    }
    return plot;
}

void plot_destroy(struct plot *plot)
{
    for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
        free(plot->families[i].indices);
    }
    free(plot);
}

static void put(struct plot *plot, const struct instruction *instruction)
{
    program_put(plot->program, plot->scratch.rip, instruction);
    plot->scratch.rip += instruction->info.length;
}

static struct instruction decoded(struct instruction instruction)
{
    bool is_valid = instruction_decode(&instruction, true);
    assert(is_valid);
    return instruction;
}

#define ENCODE(...) decoded((struct instruction){.bytes = {__VA_ARGS__}})

static void put_plain(struct plot *plot, struct instruction instruction)
{
    put(plot, &instruction);
}

/* A target beyond its reach leaves a branch pointing at the next instruction. */
static void put_branch(struct plot *plot, struct instruction branch, gva_t target)
{
    aim_branch(&branch, &plot->scratch, target);
    put(plot, &branch);
}

static void put_move(struct plot *plot, enum gpr reg, uint64_t value)
{
    struct instruction move = {
        .bytes = {PREFIX_REX | REX_W | reg / 8, OPCODE_MOV_IMMEDIATE + reg % 8}};
    memcpy(move.bytes + 2, &value, sizeof(value));
    put_plain(plot, decoded(move));
}

static void put_stack_operation(struct plot *plot, uint8_t opcode, enum gpr reg)
{
    put_plain(plot, ENCODE(PREFIX_REX | reg / 8, opcode + reg % 8));
}

/* Any but rsp, and often those that translators like to borrow. */
static enum gpr choose_register(struct plot *plot)
{
    static const enum gpr favourites[] = {RAX, RCX, R11};
    enum gpr reg = random_below(plot->random, GPR_COUNT);
    return reg == RSP || random_percent(plot->random, 40) ? RANDOM_CHOICE(plot->random, favourites)
                                                          : reg;
}

static bool keeps_the_course(const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &instruction->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
            register_number(operand->reg.value) == RSP &&
            (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)) {
            return false;
        }
    }
    return !instruction_is_branch(instruction) && !instruction_is(instruction, "wr[fg]sbase");
}

/* BIT() of each register that an address depends on. */
static uint64_t address_registers(const struct instruction *instruction)
{
    uint64_t registers = 0;
    for (size_t i = 0; i < instruction->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &instruction->operands[i];
        if (operand_is_access(instruction, operand)) {
            enum gpr base = register_number(operand->mem.base);
            enum gpr index = register_number(operand->mem.index);
            registers |= (base < GPR_COUNT ? BIT(base) : 0) | (index < GPR_COUNT ? BIT(index) : 0);
        }
    }
    return registers;
}

static bool is_for_kvm(const struct plot *plot, const struct instruction *instruction)
{
    struct insn insn;
    return decoder_decode(&plot->forms->decoder, true, instruction->bytes, instruction->info.length,
                          &insn) == DECODE_OK &&
           insn_is_writable(&insn, plot->scratch.rip, false);
}

static void draw_instruction(struct plot *plot, struct instruction *instruction)
{
    const struct family *family = RANDOM_CHOICE(plot->random, plot->mixture);
    bool wants_memory = random_percent(plot->random, 30);
    for (unsigned attempt = 0;; attempt++) {
        size_t form = family->indices[random_below(plot->random, family->count)];
        forms_instantiate(plot->forms, &plot->forms->items[form], plot->random, instruction);
        bool is_wanted = attempt > 2 || wants_memory == (instruction_memory(instruction) != NULL);
        if (is_wanted && keeps_the_course(instruction) &&
            (is_for_kvm(plot, instruction) || random_percent(plot->random, SOFT_PERCENT))) {
            return;
        }
    }
}

/* A random instruction, after moves that give it good addresses. Moves leave the flags alone. */
static void put_item(struct plot *plot)
{
    struct instruction instruction;
    draw_instruction(plot, &instruction);
    struct snapshot *state = &plot->scratch;
    uint64_t before[GPR_COUNT];
    memcpy(before, state->gpr, sizeof(before));
    const struct aim aim = {plot->random, &instruction, state, FAULT_PERCENT, true};
    aim_instruction(&aim);
    state->gpr[RSP] = PLOT_STACK;
    uint64_t needed = address_registers(&instruction);
    for (enum gpr reg = 0; reg < GPR_COUNT; reg++) {
        if (reg != RSP && ((needed & BIT(reg)) || state->gpr[reg] != before[reg])) {
            put_move(plot, reg, state->gpr[reg]);
        }
    }
    put(plot, &instruction);
}

/* Some hosts run a VM's instructions differently while its rsp is not canonical. */
static void put_item_without_a_stack(struct plot *plot)
{
    static const gva_t stacks[] = {BIT(47), BIT(47) + 8, BIT(47) - 4, BIT(63), -BIT(47), 0};
    put_plain(plot, ENCODE(SAVE_STACK_POINTER));
    put_move(plot, RSP, RANDOM_CHOICE(plot->random, stacks));
    put_item(plot);
    put_plain(plot, ENCODE(RESTORE_STACK_POINTER));
}

/* A copy onto itself, a little apart, perhaps through the other alias of its pages. */
static void put_overlapping_copy(struct plot *plot)
{
    struct random *random = plot->random;
    gva_t source = ARENA_DATA + MAX_OVERLAP + random_below(random, GUEST_PAGE_SIZE);
    gva_t alias = random_percent(random, 70) ? ARENA_HIGH : 0;
    bool is_wide = random_percent(random, 30);
    put_move(plot, RSI, source);
    put_move(plot, RDI, source + alias + random_below(random, 2 * MAX_OVERLAP) - MAX_OVERLAP);
    put_move(plot, RCX, random_below(random, GUEST_PAGE_SIZE / (is_wide ? 8 : 1)));
    put_plain(plot, is_wide ? ENCODE(REP_MOVSQ) : ENCODE(REP_MOVSB));
}

/* An item by itself, between a push and a pop, in a counted loop, or one of the above. */
static void put_wrapped_item(struct plot *plot)
{
    uint64_t kind = random_below(plot->random, 100);
    if (kind < 2) {
        put_overlapping_copy(plot);
    } else if (kind < 5) {
        put_item_without_a_stack(plot);
    } else if (kind < 15) {
        put_stack_operation(plot, OPCODE_PUSH, choose_register(plot));
        put_item(plot);
        put_stack_operation(plot, OPCODE_POP, choose_register(plot));
    } else if (kind < 25) {
        put_move(plot, RCX, 1 + random_below(plot->random, MAX_LAPS));
        gva_t top = plot->scratch.rip;
        put_stack_operation(plot, OPCODE_PUSH, RCX);
        put_item(plot);
        put_stack_operation(plot, OPCODE_POP, RCX);
        if (random_percent(plot->random, SOFT_PERCENT)) {
            put_branch(plot, ENCODE(OPCODE_LOOPNE + random_below(plot->random, 4)), top);
        } else {
            put_plain(plot, ENCODE(DECREMENT_ECX));
            put_branch(plot, ENCODE(JUMP_IF_NOT_ZERO), top);
        }
    } else {
        put_item(plot);
    }
}

static gva_t block_address(const struct plot *plot, uint64_t index)
{
    return plot->first_block + index * BLOCK_SIZE;
}

static gva_t choose_block(const struct plot *plot, struct random *random, uint64_t first,
                          uint64_t end)
{
    return block_address(plot, first + random_below(random, end - first));
}

gva_t plot_choose_entry(const struct plot *plot, struct random *random)
{
    return choose_block(plot, random, 0, FIRST_FUNCTION);
}

/* In either alias, or where no code is, or can be. */
static gva_t choose_far_target(struct plot *plot, uint64_t first, uint64_t end)
{
    gva_t target = choose_block(plot, plot->random, first, end);
    target = ARENA_CODE + arena_offset(target, ARENA_CODE);
    const gva_t bad[] = {
        target | BIT(47), target | BIT(48), target | BIT(63), target | -BIT(47), target + BIT(32),
        BIT(47) - 1,      ARENA_DATA,       GUEST_KERNEL,     UINT64_MAX,        0,
    };
    if (random_percent(plot->random, BAD_TARGET_PERCENT)) {
        return RANDOM_CHOICE(plot->random, bad);
    }
    return target + (random_percent(plot->random, 50) ? ARENA_HIGH : 0);
}

/* Goes to one of two blocks, as the flags say, through a register, memory or a return. */
static void put_indirect(struct plot *plot, uint8_t operation, uint64_t first, uint64_t end)
{
    enum gpr reg = choose_register(plot);
    enum gpr other = choose_register(plot);
    put_move(plot, reg, choose_far_target(plot, first, end));
    put_move(plot, other, choose_far_target(plot, first, end));
    put_plain(plot, ENCODE(PREFIX_REX | REX_W | reg / 8 * REX_R | other / 8 * REX_B, ESCAPE,
                           OPCODE_CMOV + random_below(plot->random, CONDITION_COUNT),
                           MODRM_REGISTERS | reg % 8 << 3 | other % 8));
    uint64_t way = random_below(plot->random, operation == INDIRECT_JUMP ? 3 : 2);
    if (way == 0) {
        put_plain(plot, ENCODE(PREFIX_REX | reg / 8, OPCODE_INDIRECT,
                               MODRM_REGISTERS | operation | reg % 8));
        return;
    }
    put_stack_operation(plot, OPCODE_PUSH, reg);
    if (way == 1) {
        put_stack_operation(plot, OPCODE_POP, other);
        put_plain(plot, ENCODE(OPCODE_INDIRECT, operation | MODRM_BELOW_STACK));
    } else {
        put_plain(plot, ENCODE(OPCODE_RET));
    }
}

static void put_call(struct plot *plot, uint64_t first)
{
    if (random_percent(plot->random, 50)) {
        put_branch(plot, ENCODE(OPCODE_CALL), choose_block(plot, plot->random, first, BLOCK_COUNT));
    } else {
        put_indirect(plot, INDIRECT_CALL, first, BLOCK_COUNT);
    }
}

static void put_ending(struct plot *plot, uint64_t index)
{
    struct random *random = plot->random;
    if (index >= FIRST_FUNCTION) {
        put_plain(plot, ENCODE(OPCODE_RET));
        return;
    }
    while (random_percent(random, 50) &&
           plot->scratch.rip + ROOM_FOR_AN_ENDING < block_address(plot, index + 1)) {
        uint8_t condition = random_below(random, CONDITION_COUNT);
        put_branch(plot, ENCODE(ESCAPE, OPCODE_JUMP_IF + condition),
                   plot_choose_entry(plot, random));
    }
    if (random_percent(random, 25)) {
        put_indirect(plot, INDIRECT_JUMP, 0, FIRST_FUNCTION);
    } else {
        put_branch(plot, ENCODE(OPCODE_JUMP), block_address(plot, (index + 1) % FIRST_FUNCTION));
    }
}

static void put_block(struct plot *plot, uint64_t index)
{
    plot->scratch.rip = block_address(plot, index);
    gva_t last_item = block_address(plot, index + 1) - ROOM_FOR_AN_ENDING - ROOM_FOR_AN_ITEM;
    uint64_t first_callee = max_u64(index + 1, FIRST_FUNCTION);
    for (uint64_t left = random_below(plot->random, MAX_ITEMS);
         left && plot->scratch.rip < last_item; left--) {
        if (first_callee < BLOCK_COUNT && random_percent(plot->random, 15)) {
            put_call(plot, first_callee);
        } else {
            put_wrapped_item(plot);
        }
    }
    put_ending(plot, index);
    assert(plot->scratch.rip <= block_address(plot, index + 1));
}

void plot_write(struct plot *plot, struct random *random, struct program *program)
{
    struct snapshot *start = &program->start;
    random_snapshot(random, true, start);
    start->rip -= arena_offset(start->rip, ARENA_CODE);
    start->rip += random_below(random, ARENA_CODE_SIZE - BLOCK_COUNT * BLOCK_SIZE);
    start->gpr[RSP] = PLOT_STACK;
    program_clear(program);

    plot->random = random;
    plot->program = program;
    plot->first_block = start->rip;
    plot->scratch = *start;
    for (size_t i = 0; i < ARRAY_SIZE(plot->mixture); i++) {
        plot->mixture[i] = &RANDOM_CHOICE(random, plot->families);
    }
    for (uint64_t index = 0; index < BLOCK_COUNT; index++) {
        put_block(plot, index);
    }
}
