#include "machine/cpu/soft/translation.h"

#include "machine/cpu/soft/emit_flags.h"

void emit_code_address(struct translation *t, unsigned reg, gva_t address)
{
    if (!t->is_relocatable) {
        asm_load_constant(t->hot, reg, address);
        return;
    }
    int64_t distance = (int64_t)(address - t->page);
    asm_load(t->hot, 8, reg, FRAME(code_base));
    if (!fits_int32(distance)) {
        asm_lea(t->hot, 8, reg, rm_memory(reg, (int32_t)(distance / 2)));
        distance -= distance / 2;
    }
    asm_lea(t->hot, translation_word_size(t), reg, rm_memory(reg, (int32_t)distance));
}

void *translation_new_site(struct translation *t, size_t size, uint32_t *record)
{
    *record = code_cache_new_record(&t->engine->cache, size);
    struct site *site = code_cache_record(&t->engine->cache, *record);
    *site = (struct site){.address = code_address_of(t->rip), .steps = t->steps, .mode = t->mode};
    return site;
}

void emit_thunk_call(struct assembler *a, const uint8_t *thunk, uint32_t record)
{
    asm_load_constant(a, HOST_TEMP, record);
    asm_call(a, thunk);
}

const uint8_t *emit_step_path(struct translation *t)
{
    const uint8_t *start = t->cold->at;
    uint32_t record;
    translation_new_site(t, sizeof(struct site), &record);
    emit_thunk_call(t->cold, t->engine->thunks.step, record);
    return start;
}

void emit_handler_call(struct translation *t, insn_handler *handler)
{
    uint32_t record;
    struct handler_site *site = translation_new_site(t, sizeof(*site), &record);
    site->handler = handler;
    site->insn = *t->insn;
    flags_release_host(t);
    emit_thunk_call(t->hot, t->engine->thunks.run_handler, record);
    t->ready_units = 0;
}
