#include "machine/cpu/soft/emit_branch.h"

#include "machine/cpu/observers.h"
#include "machine/cpu/soft/emit_flags.h"
#include "machine/cpu/soft/emit_memory.h"
#include "machine/cpu/soft/emit_stack.h"

#define FETCH_ENTRY_SHIFT 4
_Static_assert(sizeof(struct fetch_entry) == BIT(FETCH_ENTRY_SHIFT), "a shift scales the index");
_Static_assert(JUMP_CACHE_ENTRIES * sizeof(struct jump_cache_entry) == 8 * BIT(16),
               "emit_jump_index() takes 16 bits of twice the target, and scales them by 8");

static void emit_cold_code_address(const struct translation *t, gva_t address)
{
    struct translation in_cold = *t;
    in_cold.hot = t->cold;
    emit_code_address(&in_cold, HOST_ADDRESS, address);
}

/* A slow path that leaves for `address` with the budget as it is. */
static const uint8_t *emit_stop_path(struct translation *t, gva_t address)
{
    const uint8_t *start = t->cold->at;
    asm_increment(t->cold, HOST_BUDGET);
    emit_cold_code_address(t, address);
    asm_jump(t->cold, ALWAYS, t->engine->thunks.leave_at_address);
    return start;
}

static int32_t fetch_table_offset(const struct translation *t)
{
    bool is_kernel = !(t->mode & MODE_USER);
    return FRAME_OFFSET(mmu.tlb.fetches) +
           (int32_t)(is_kernel * sizeof(t->engine->mmu.tlb.fetches[0]));
}

/* Goes to `miss` unless the page at HOST_ADDRESS has `key`. */
static void emit_fetch_check(struct translation *t, uint32_t key, const uint8_t *miss)
{
    struct assembler *a = t->hot;
    int32_t table = fetch_table_offset(t);
    asm_rotate_right(a, 4, HOST_TEMP, rm_register(HOST_ADDRESS),
                     GUEST_PAGE_SHIFT - FETCH_ENTRY_SHIFT);
    asm_alu_constant(a, ALU_AND, 4, rm_register(HOST_TEMP),
                     (FETCH_ENTRIES - 1) << FETCH_ENTRY_SHIFT);
    asm_alu(
        a, ALU_CMP, 8, HOST_ADDRESS,
        rm_indexed(HOST_FRAME, HOST_TEMP, 1, table + (int32_t)offsetof(struct fetch_entry, page)));
    asm_jump(a, IF_NOT_EQUAL, miss);
    asm_alu_constant(
        a, ALU_CMP, 4,
        rm_indexed(HOST_FRAME, HOST_TEMP, 1, table + (int32_t)offsetof(struct fetch_entry, key)),
        (int32_t)key);
    asm_jump(a, IF_NOT_EQUAL, miss);
}

/* A relocatable block is entered with the jump's target in HOST_ADDRESS. */
static void emit_relocatable_check(struct translation *t, const struct block *block)
{
    const uint8_t *miss = t->cold->at;
    asm_lea(t->cold, 8, HOST_ADDRESS, rm_memory(HOST_ADDRESS, block->address));
    asm_jump(t->cold, ALWAYS, t->engine->thunks.leave_at_address);

    asm_lea(t->hot, 8, HOST_ADDRESS, rm_memory(HOST_ADDRESS, -block->address));
    emit_fetch_check(t, block->key, miss);
    asm_store(t->hot, 8, FRAME(code_base), HOST_ADDRESS);
}

static void emit_fixed_check(struct translation *t, const struct block *block)
{
    size_t key =
        tlb_fetch_index(t->rip) * sizeof(struct fetch_entry) + offsetof(struct fetch_entry, key);
    asm_alu_constant(t->hot, ALU_CMP, 4,
                     rm_memory(HOST_FRAME, fetch_table_offset(t) + (int32_t)key),
                     (int32_t)block->key);
    asm_jump(t->hot, IF_NOT_EQUAL, t->cold->at);
    emit_cold_code_address(t, t->rip);
    asm_jump(t->cold, ALWAYS, t->engine->thunks.leave_at_address);
}

/* Counts a branch to `address`. The flags must be saved. */
static void emit_count(struct translation *t, gva_t address)
{
    asm_decrement(t->hot, HOST_BUDGET);
    asm_jump(t->hot, IF_EQUAL, emit_stop_path(t, address));
    t->flags.in_host = false;
}

void emit_entries(struct translation *t, struct block *block)
{
    /* Only the engine enters these. */
    if (block->mode & (MODE_STEP | MODE_UNSHARED)) {
        block->body = t->hot->at;
        return;
    }
    block->checked_entry = t->hot->at;
    if (t->is_relocatable) {
        emit_relocatable_check(t, block);
    } else {
        emit_fixed_check(t, block);
    }
    block->counted_entry = t->hot->at;
    emit_count(t, t->rip);
    if (block->second_key) {
        emit_code_address(t, HOST_ADDRESS, t->page + GUEST_PAGE_SIZE);
        emit_fetch_check(t, block->second_key, emit_stop_path(t, t->rip));
    }
    block->body = t->hot->at;
}

/* A jump to `target` that the engine can link. The flags must be saved. */
static void emit_link(struct translation *t, enum condition condition, gva_t target)
{
    struct code_cache *cache = &t->engine->cache;
    uint32_t record = code_cache_new_record(cache, sizeof(struct link));
    struct link *link = code_cache_record(cache, record);
    link->is_within_page = page_start(target) == t->page;
    link->is_relocatable = t->is_relocatable;
    link->stub = t->cold->at;

    bool passes_address = !link->is_within_page && (t->is_relocatable || !is_in_top_2gib(target));
    if (passes_address) {
        emit_code_address(t, HOST_ADDRESS, target);
    } else {
        emit_cold_code_address(t, target);
    }
    link->jump = asm_jump(t->hot, condition, link->stub);
    asm_load_constant(t->cold, HOST_TEMP, record);
    asm_jump(t->cold, ALWAYS, t->engine->thunks.leave_at_link);
}

static bool is_direct(const struct translation *t)
{
    return t->insn->operands[0].kind == OPERAND_IMMEDIATE;
}

static gva_t direct_target(const struct translation *t)
{
    return translation_next_rip(t) + t->insn->immediate[0];
}

static struct rm jump_entry_field(const struct translation *t, size_t field)
{
    size_t table = FRAME_OFFSET(jump_caches) + t->mode * sizeof(t->engine->jump_caches[0]);
    return rm_indexed(HOST_FRAME, HOST_TEMP, 8, (int32_t)(table + field));
}

static void emit_jump_index(struct translation *t)
{
    asm_lea(t->hot, 4, HOST_TEMP, rm_indexed(HOST_ADDRESS, HOST_ADDRESS, 1, 0));
    asm_zero_extend(t->hot, 2, HOST_TEMP, rm_register(HOST_TEMP));
}

/*
 * Makes sure that the jump cache has the target in HOST_ADDRESS, and selects its entry with
 * HOST_TEMP. It has only canonical targets, so this is also where the branch can fault.
 */
static void emit_jump_lookup(struct translation *t)
{
    uint32_t record;
    translation_new_site(t, sizeof(struct site), &record);
    flags_release_host(t);
    const uint8_t *retry = t->hot->at;
    emit_jump_index(t);
    asm_alu(t->hot, ALU_CMP, 8, HOST_ADDRESS,
            jump_entry_field(t, offsetof(struct jump_cache_entry, target)));
    asm_jump(t->hot, IF_NOT_EQUAL, t->cold->at);
    emit_thunk_call(t->cold, t->engine->thunks.jump_miss, record);
    asm_load(t->cold, 8, HOST_ADDRESS,
             rm_memory(HOST_ADDRESS, offsetof(struct jump_cache_entry, target)));
    asm_jump(t->cold, ALWAYS, retry);
}

static void emit_cached_jump(struct translation *t)
{
    asm_jump_indirect(t->hot, jump_entry_field(t, offsetof(struct jump_cache_entry, code)));
}

static void emit_operand_lookup(struct translation *t)
{
    asm_load(t->hot, translation_word_size(t), HOST_ADDRESS, emit_source(t, 0));
    emit_jump_lookup(t);
}

void emit_jump(struct translation *t)
{
    if (is_direct(t)) {
        flags_save(t);
        emit_link(t, ALWAYS, direct_target(t));
    } else {
        emit_operand_lookup(t);
        emit_cached_jump(t);
    }
}

static void emit_push_return_address(struct translation *t)
{
    unsigned word = translation_word_size(t);
    struct rm top = emit_stack_access(t, RSP, ACCESS_WRITE);
    if (t->is_relocatable) {
        emit_code_address(t, HOST_TEMP, translation_next_rip(t));
        asm_store(t->hot, word, top, HOST_TEMP);
    } else {
        asm_store_constant(t->hot, word, top, (int32_t)translation_next_rip(t));
    }
    emit_stack_adjust(t, -(int32_t)word);
}

void emit_call(struct translation *t)
{
    if (is_direct(t)) {
        emit_push_return_address(t);
        flags_save(t);
        emit_link(t, ALWAYS, direct_target(t));
        return;
    }
    emit_operand_lookup(t);
    asm_store(t->hot, 8, FRAME(held), HOST_ADDRESS);
    emit_push_return_address(t);
    asm_load(t->hot, 8, HOST_ADDRESS, FRAME(held));
    emit_jump_index(t);
    emit_cached_jump(t);
}

void emit_return(struct translation *t)
{
    unsigned word = translation_word_size(t);
    asm_load(t->hot, word, HOST_ADDRESS, emit_stack_access(t, RSP, ACCESS_READ));
    emit_jump_lookup(t);
    emit_stack_adjust(t, (int32_t)(word + (uint16_t)t->insn->immediate[0]));
    emit_cached_jump(t);
}

void emit_jump_if(struct translation *t, bool ends_block)
{
    /* Both the short and the near opcode end in the condition's number. */
    enum condition condition = t->insn->encoding.opcode % ALWAYS;
    emit_link(t, flags_test(t, condition), direct_target(t));
    if (ends_block) {
        emit_link(t, ALWAYS, translation_next_rip(t));
    } else {
        emit_count(t, translation_next_rip(t));
    }
}

void emit_fall_through(struct translation *t)
{
    struct assembler *a = t->hot;
    flags_release_host(t);
    asm_load_constant(a, HOST_TEMP, 0);
    asm_alu(a, ALU_CMP, 8, HOST_BUDGET, FRAME(steps_budget));
    asm_move_if(a, IF_EQUAL, 8, HOST_TEMP, FRAME(steps));
    asm_alu_constant(a, ALU_ADD, 8, rm_register(HOST_TEMP), (int32_t)t->steps);
    asm_store(a, 8, FRAME(steps), HOST_TEMP);
    asm_store(a, 8, FRAME(steps_budget), HOST_BUDGET);
    /* Makes up for the count that is taken on arrival. */
    asm_increment(a, HOST_BUDGET);
    emit_link(t, ALWAYS, t->rip);
}
