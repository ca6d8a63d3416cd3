#include "aim.h"

#include <string.h>

#define LARGEST_ALIGNMENT 64
#define IMAGE_MXCSR 24
#define IMAGE_HEADER 512
#define IMAGE_HEADER_SIZE 64
#define IMAGE_SIZE 832
#define ALL_COMPONENTS (XCR0_X87 | XCR0_SSE | XCR0_AVX)
#define NON_CANONICAL BIT(47)
/* Beyond the branch itself and the moves that set its registers. */
#define BRANCH_DISTANCE 48

static void patch(struct instruction *instruction, const struct snapshot *state, size_t offset,
                  uint64_t value, size_t size)
{
    memcpy(instruction->bytes + offset, &value, size);
    instruction_decode(instruction, state->in_64bit_mode);
}

bool aim_branch(struct instruction *instruction, const struct snapshot *state, gva_t target)
{
    size_t size = instruction->info.raw.imm[0].size / 8;
    int64_t distance = (int64_t)(target - state->rip - instruction->info.length);
    if (sign_extend(distance, size) != distance) {
        return false;
    }
    patch(instruction, state, instruction->info.raw.imm[0].offset, distance, size);
    return true;
}

static gva_t choose_bad_address(const struct aim *aim, size_t size)
{
    static const gva_t edges[] = {
        ARENA_DATA,
        ARENA_DATA + ARENA_WRITABLE_SIZE,
        ARENA_DATA + ARENA_DATA_SIZE,
        ARENA_DATA + NON_CANONICAL,
    };
    gva_t edge = RANDOM_CHOICE(aim->random, edges);
    return edge - random_below(aim->random, size + 1);
}

static gva_t choose_address(const struct aim *aim, size_t size)
{
    struct random *random = aim->random;
    if (random_percent(random, aim->fault_percent)) {
        return choose_bad_address(aim, size);
    }
    gva_t address = ARENA_DATA + random_below(random, ARENA_WRITABLE_SIZE - size);
    if (random_percent(random, 25)) {
        address = ARENA_DATA + (1 + random_below(random, 2)) * GUEST_PAGE_SIZE;
        address -= random_below(random, size + 2 * sizeof(uint64_t));
    }
    bool may_need_alignment = size >= 16;
    if (!random_percent(random, may_need_alignment ? 2 * aim->fault_percent : 50)) {
        address &= -min_u64(BIT(63 - __builtin_clzll(size)), LARGEST_ALIGNMENT);
    }
    return address;
}

static size_t access_size(const struct instruction *instruction, const ZydisDecodedOperand *operand)
{
    return instruction_is(instruction, "xsave* xrstor*") ? IMAGE_SIZE
                                                         : max_u64(operand->size / 8, 1);
}

/* Moves the operand by `distance`, as nearly as its encoding allows. */
static void move_operand(const struct aim *aim, const ZydisDecodedOperand *operand,
                         uint64_t distance)
{
    struct instruction *instruction = aim->instruction;
    enum gpr base = register_number(operand->mem.base);
    size_t size = instruction->info.raw.disp.size / 8;
    uint64_t displacement = operand->mem.disp.value + distance;
    bool has_displacement = size > 0 && operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN;
    bool reaches = has_displacement && (uint64_t)sign_extend(displacement, size) == displacement;
    if (has_displacement && (base >= GPR_COUNT || (reaches && aim->is_running))) {
        patch(instruction, aim->state, instruction->info.raw.disp.offset, displacement, size);
    } else if (base < GPR_COUNT) {
        bool is_also_index = operand->mem.base == operand->mem.index;
        aim->state->gpr[base] += (int64_t)distance / (is_also_index ? 1 + operand->mem.scale : 1);
    }
}

static void aim_operand(const struct aim *aim, const ZydisDecodedOperand *operand)
{
    size_t size = access_size(aim->instruction, operand);
    gva_t current = operand_address(aim->instruction, operand, aim->state);
    if (aim->is_running && size < 16 && arena_holds(current, size, ARENA_WRITABLE_SIZE)) {
        return;
    }
    enum gpr index = register_number(operand->mem.index);
    if (index < GPR_COUNT && operand->mem.base == ZYDIS_REGISTER_NONE) {
        aim->state->gpr[index] = sign_extend(aim->state->gpr[index], 3);
    }
    /* Some encodings reach only one of the two aliases, so try both. */
    gva_t target = choose_address(aim, size);
    bool is_high = random_percent(aim->random, 50);
    for (int attempt = 0; attempt < 2; attempt++, is_high = !is_high) {
        gva_t alias = target + (is_high && aim->state->in_64bit_mode ? ARENA_HIGH : 0);
        move_operand(aim, operand, alias - operand_address(aim->instruction, operand, aim->state));
        if (operand_address(aim->instruction, operand, aim->state) == alias) {
            return;
        }
    }
}

static void plant(const struct aim *aim, gva_t address, uint64_t value, size_t size)
{
    if (!aim->is_running && arena_holds(address, size, ARENA_DATA_SIZE)) {
        memcpy(aim->state->data + arena_offset(address, ARENA_DATA), &value, size);
    }
}

static void aim_registers(const struct aim *aim)
{
    const struct instruction *instruction = aim->instruction;
    struct random *random = aim->random;
    uint64_t *gpr = aim->state->gpr;
    if (instruction_repeats(instruction) && random_percent(random, 95)) {
        gpr[RCX] &= ~size_mask(instruction->info.address_width / 8);
        gpr[RCX] |=
            random_below(random, random_percent(random, 3 * aim->fault_percent) ? 5000 : 20);
    } else if (instruction_is(instruction, "div idiv") && random_percent(random, 80)) {
        gpr[RDX] = instruction_is(instruction, "idiv") ? -random_below(random, 2) : 0;
    } else if (instruction_is(instruction, "xsave* xrstor*")) {
        /* The host has further components. */
        gpr[RAX] = random_percent(random, 50) ? ALL_COMPONENTS : random_below(random, 8);
        gpr[RDX] = 0;
    } else if (instruction_is(instruction, "wr[fg]sbase") && random_percent(random, 80)) {
        gpr[register_number(instruction->operands[0].reg.value)] = choose_address(aim, 1);
    } else if (instruction_is(instruction, "enter")) {
        gpr[RBP] = choose_address(aim, sizeof(uint64_t));
    }
}

static void aim_gather(const struct aim *aim, const ZydisDecodedOperand *operand)
{
    union vector_register *indices = &aim->state->fpu.ymm[ZydisRegisterGetId(operand->mem.index)];
    size_t size = instruction_is(aim->instruction, "*gatherq*") ? 8 : 4;
    for (size_t at = 0; at < sizeof(*indices); at += size) {
        uint64_t index = random_below(aim->random, 256) - 128;
        memcpy(indices->u8 + at, &index, size);
    }
}

static void aim_indirect_branch(const struct aim *aim, gva_t address)
{
    const ZydisDecodedOperand *first = &aim->instruction->operands[0];
    gva_t target = aim->state->rip + BRANCH_DISTANCE + random_below(aim->random, BRANCH_DISTANCE);
    if (random_percent(aim->random, aim->fault_percent)) {
        target = choose_bad_address(aim, 1);
    }
    if (first->type == ZYDIS_OPERAND_TYPE_REGISTER &&
        first->visibility == ZYDIS_OPERAND_VISIBILITY_EXPLICIT) {
        aim->state->gpr[register_number(first->reg.value)] = target;
    } else {
        plant(aim, address, target, aim->state->in_64bit_mode ? 8 : 4);
    }
}

/* Hosts have MXCSR bits of their own, but none has the highest. */
static uint32_t choose_mxcsr(const struct aim *aim)
{
    uint32_t mxcsr = (uint16_t)random_bits(aim->random);
    return mxcsr | (random_percent(aim->random, aim->fault_percent) ? BIT(31) : 0);
}

static void aim_image(const struct aim *aim, gva_t address)
{
    plant(aim, address + IMAGE_MXCSR, choose_mxcsr(aim), sizeof(uint32_t));
    for (size_t at = 0; at < IMAGE_HEADER_SIZE; at += sizeof(uint64_t)) {
        uint64_t word = at == 0 ? random_below(aim->random, ALL_COMPONENTS + 1) : 0;
        word |= at < 24 && random_percent(aim->random, aim->fault_percent) ? BIT(40) : 0;
        plant(aim, address + IMAGE_HEADER + at, word, sizeof(word));
    }
}

static void aim_contents(const struct aim *aim, const ZydisDecodedOperand *operand, gva_t address)
{
    const struct instruction *instruction = aim->instruction;
    const uint64_t *gpr = aim->state->gpr;
    size_t size = access_size(instruction, operand);
    if (arena_holds(address, size, ARENA_DATA_SIZE)) {
        random_fill(aim->random, aim->state->data + arena_offset(address, ARENA_DATA), size);
    }
    if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB) {
        aim_gather(aim, operand);
    } else if (instruction_is(instruction, "*ldmxcsr")) {
        plant(aim, address, choose_mxcsr(aim), size);
    } else if (instruction_is(instruction, "fxrstor* xrstor*")) {
        aim_image(aim, address);
    } else if (instruction_is(instruction, "popf*")) {
        plant(aim, address, random_bits(aim->random) & ~FLAG_TF, size);
    } else if (instruction_is(instruction, "bound") && random_percent(aim->random, 50)) {
        /* The widest bounds that there are. */
        plant(aim, address, size == sizeof(uint64_t) ? 0x7fffffff80000000 : 0x7fff8000, size);
    } else if (instruction_is(instruction, "cmpxchg*b") && random_percent(aim->random, 50)) {
        plant(aim, address, gpr[RAX], size / 2);
        plant(aim, address + size / 2, gpr[RDX], size / 2);
    } else if (instruction_is(instruction, "cmpxchg scas*") && random_percent(aim->random, 50)) {
        plant(aim, address, gpr[RAX], size);
    }
}

void aim_instruction(const struct aim *aim)
{
    struct instruction *instruction = aim->instruction;
    aim_registers(aim);
    for (size_t i = instruction->info.operand_count; i-- > 0;) {
        if (operand_is_access(instruction, &instruction->operands[i])) {
            aim_operand(aim, &instruction->operands[i]);
        }
    }
    const ZydisDecodedOperand *memory = instruction_memory(instruction);
    gva_t address = memory ? operand_address(instruction, memory, aim->state) : 0;
    if (memory && !aim->is_running) {
        aim_contents(aim, memory, address);
    }
    if (instruction_is_branch(instruction) && !instruction->info.raw.imm[0].is_relative) {
        aim_indirect_branch(aim, address);
    }
}
