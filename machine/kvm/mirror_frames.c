#include "machine/kvm/mirror_frames.h"

static uint32_t number_of(const struct mirror *mirror, const void *page)
{
    return tlb_frame(mirror->tlb, page) - mirror->tlb->frames;
}

void mirror_frames_before_write(void *context, uint32_t number)
{
    struct mirror *mirror = context;
    const struct mirror_frame *frame = &mirror->frames[number];
    for (unsigned spaces = frame->code_in; spaces; spaces &= spaces - 1) {
        mirror->spaces[__builtin_ctz(spaces)].has_code_change = true;
    }
    for (struct mirror_table *table = LIST_FIRST(&frame->tables); table;
         table = LIST_NEXT(table, frame_link)) {
        if (!table->is_stale) {
            table->is_stale = true;
            table->space->needs_update = true;
            LIST_INSERT_HEAD(&table->space->stale[table->level - 1], table, stale_link);
        }
    }
}

void mirror_frames_recall(void *context, uint32_t number)
{
    struct mirror *mirror = context;
    struct mirror_frame *frame = &mirror->frames[number];
    for (unsigned spaces = frame->lent_to & ~frame->recalled_from; spaces; spaces &= spaces - 1) {
        struct mirror_space *space = &mirror->spaces[__builtin_ctz(spaces)];
        index_list_add(&space->recalls, number);
        space->needs_update = true;
    }
    frame->recalled_from |= frame->lent_to;
}

static void watch(struct mirror *mirror, const void *page)
{
    tlb_watch(mirror->tlb, tlb_frame(mirror->tlb, page));
}

static void unwatch_if_unused(struct mirror *mirror, uint32_t number)
{
    const struct mirror_frame *frame = &mirror->frames[number];
    if (LIST_EMPTY(&frame->tables) && !frame->code_in) {
        mirror->tlb->frames[number].is_watched = false;
    }
}

void mirror_frames_add_table(struct mirror_table *table)
{
    struct mirror *mirror = table->space->mirror;
    LIST_INSERT_HEAD(&mirror->frames[number_of(mirror, table->source)].tables, table, frame_link);
    watch(mirror, table->source);
}

void mirror_frames_remove_table(struct mirror_table *table)
{
    struct mirror *mirror = table->space->mirror;
    if (table->is_stale) {
        LIST_REMOVE(table, stale_link);
    }
    LIST_REMOVE(table, frame_link);
    unwatch_if_unused(mirror, number_of(mirror, table->source));
}

struct mirror_table *mirror_frames_take_stale(struct mirror_space *space)
{
    for (unsigned level = PAGING_LEVELS; level > 0; level--) {
        struct mirror_table *table = LIST_FIRST(&space->stale[level - 1]);
        if (table) {
            LIST_REMOVE(table, stale_link);
            table->is_stale = false;
            watch(space->mirror, table->source);
            return table;
        }
    }
    return NULL;
}

void mirror_frames_add_code(struct mirror_space *space, const uint8_t *page)
{
    uint32_t number = number_of(space->mirror, page);
    struct mirror_frame *frame = &space->mirror->frames[number];
    if (!(frame->code_in & BIT(space->number))) {
        frame->code_in |= BIT(space->number);
        index_list_add(&space->code, number);
    }
    watch(space->mirror, page);
}

void mirror_frames_remove_code(struct mirror_space *space)
{
    for (size_t i = 0; i < space->code.count; i++) {
        space->mirror->frames[space->code.items[i]].code_in &= ~BIT(space->number);
        unwatch_if_unused(space->mirror, space->code.items[i]);
    }
    space->code.count = 0;
}

bool mirror_frames_may_lend(const struct mirror *mirror, const uint8_t *pages, size_t size)
{
    for (size_t offset = 0; offset < size; offset += GUEST_PAGE_SIZE) {
        if (frame_is_guarded(tlb_frame(mirror->tlb, pages + offset))) {
            return false;
        }
    }
    return true;
}

void mirror_frames_lend(struct mirror_space *space, gva_t address, const uint8_t *pages,
                        size_t size)
{
    struct mirror *mirror = space->mirror;
    for (size_t offset = 0; offset < size; offset += GUEST_PAGE_SIZE) {
        uint32_t number = number_of(mirror, pages + offset);
        space->loans[number]++;
        mirror->frames[number].lent_at = address + offset;
        mirror->frames[number].lent_to |= BIT(space->number);
        mirror->tlb->frames[number].is_lent = true;
        tlb_note_written(mirror->tlb, pages + offset);
    }
}

void mirror_frames_take_back(struct mirror_space *space, const uint8_t *pages, size_t size)
{
    struct mirror *mirror = space->mirror;
    for (size_t offset = 0; offset < size; offset += GUEST_PAGE_SIZE) {
        uint32_t number = number_of(mirror, pages + offset);
        if (--space->loans[number] == 0) {
            mirror->frames[number].lent_to &= ~BIT(space->number);
            mirror->tlb->frames[number].is_lent = mirror->frames[number].lent_to != 0;
        }
    }
}

bool mirror_frames_take_recall(struct mirror_space *space, uint32_t *number)
{
    struct mirror *mirror = space->mirror;
    while (space->recalls.count) {
        *number = space->recalls.items[--space->recalls.count];
        mirror->frames[*number].recalled_from &= ~BIT(space->number);
        if (space->loans[*number] && frame_is_guarded(&mirror->tlb->frames[*number])) {
            return true;
        }
    }
    return false;
}
