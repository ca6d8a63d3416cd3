#include "machine/cpu/soft/emit_entry.h"

#define FETCH_ENTRY_SHIFT 4
_Static_assert(sizeof(struct fetch_entry) == BIT(FETCH_ENTRY_SHIFT), "a shift scales the index");

/* A slow path that gives `thunk` an address in the block's page. */
static const uint8_t *emit_exit_path(struct translation *t, const uint8_t *thunk, gva_t address)
{
    const uint8_t *start = t->cold->at;
    asm_load_constant(t->cold, HOST_ADDRESS, (uint32_t)code_address_of(address));
    asm_jump(t->cold, ALWAYS, thunk);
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

/*
 * Goes to `miss` unless HOST_ADDRESS, a jump's target with the page offset of `address`, lies in a
 * mapping of the block's page.
 */
static void emit_relocatable_check(struct translation *t, gva_t address, const uint8_t *miss)
{
    int32_t offset = (int32_t)page_offset(address);
    const uint8_t *undo = t->cold->at;
    asm_lea(t->cold, 8, HOST_ADDRESS, rm_memory(HOST_ADDRESS, offset));
    asm_jump(t->cold, ALWAYS, miss);

    asm_lea(t->hot, 8, HOST_ADDRESS, rm_memory(HOST_ADDRESS, -offset));
    if (t->key < INDEXED_FETCH_KEYS) {
        size_t index = (t->mode & MODE_USER ? 0 : INDEXED_FETCH_KEYS) + t->key;
        int32_t page = FRAME_OFFSET(mmu.tlb.fetch_pages) + (int32_t)(index * sizeof(gva_t));
        asm_alu(t->hot, ALU_CMP, 8, HOST_ADDRESS, rm_memory(HOST_FRAME, page));
        asm_jump(t->hot, IF_NOT_EQUAL, undo);
    } else {
        emit_fetch_check(t, t->key, undo);
    }
    asm_store(t->hot, 8, FRAME(code_base), HOST_ADDRESS);
}

static void emit_fixed_check(struct translation *t, const uint8_t *miss)
{
    size_t key =
        tlb_fetch_index(t->page) * sizeof(struct fetch_entry) + offsetof(struct fetch_entry, key);
    asm_alu_constant(t->hot, ALU_CMP, 4,
                     rm_memory(HOST_FRAME, fetch_table_offset(t) + (int32_t)key), (int32_t)t->key);
    asm_jump(t->hot, IF_NOT_EQUAL, miss);
}

void emit_count(struct translation *t, gva_t address)
{
    asm_decrement(t->hot, HOST_BUDGET);
    asm_jump(t->hot, IF_EQUAL, emit_exit_path(t, t->engine->thunks.stop_at_code, address));
    t->flags.in_host = false;
}

void emit_carry_steps(struct translation *t)
{
    struct assembler *a = t->hot;
    asm_load_constant(a, HOST_ADDRESS, 0);
    asm_alu(a, ALU_CMP, 8, HOST_BUDGET, FRAME(steps_budget));
    asm_move_if(a, IF_EQUAL, 8, HOST_ADDRESS, FRAME(steps));
    asm_alu(a, ALU_ADD, 8, HOST_ADDRESS, rm_register(HOST_TEMP));
    asm_store(a, 8, FRAME(steps), HOST_ADDRESS);
    asm_store(a, 8, FRAME(steps_budget), HOST_BUDGET);
}

/* Takes over from the middle of another block of the page, at the site that HOST_TEMP names. */
static void emit_detour_entry(struct translation *t)
{
    asm_lea(t->hot, 8, HOST_ADDRESS, rm_near((uintptr_t)t->engine->cache.records.start));
    asm_zero_extend(t->hot, 1, HOST_TEMP,
                    rm_indexed(HOST_ADDRESS, HOST_TEMP, 1, offsetof(struct site, steps)));
    emit_carry_steps(t);
}

void emit_entries(struct translation *t, struct block *block)
{
    const struct thunks *thunks = &t->engine->thunks;
    if (block->mode & MODE_STEP) {
        block->body = t->hot->at;
        return;
    }
    block->checked_entry = t->hot->at;
    if (block->mode & MODE_UNSHARED) {
        emit_detour_entry(t);
        block->body = t->hot->at;
        return;
    }
    if (t->is_relocatable) {
        emit_relocatable_check(t, t->rip, thunks->leave_at_address);
    } else {
        emit_fixed_check(t, emit_exit_path(t, thunks->leave_at_code, t->rip));
    }
    block->counted_entry = t->hot->at;
    emit_count(t, t->rip);
    if (block->second_key) {
        emit_code_address(t, HOST_ADDRESS, t->page + GUEST_PAGE_SIZE);
        emit_fetch_check(t, block->second_key, emit_exit_path(t, thunks->stop_at_code, t->rip));
    }
    block->body = t->hot->at;
}

void emit_return_entry(struct translation *t)
{
    const uint8_t *miss = t->engine->thunks.return_miss;
    gva_t address = translation_next_rip(t);
    if (t->is_relocatable) {
        emit_relocatable_check(t, address, miss);
    } else {
        asm_alu_constant(t->hot, ALU_CMP, 8, rm_register(HOST_ADDRESS), (int32_t)address);
        asm_jump(t->hot, IF_NOT_EQUAL, miss);
        emit_fixed_check(t, miss);
    }
    t->flags = (struct flag_state){.is_saved = true};
    t->ready_units = 0;
}
