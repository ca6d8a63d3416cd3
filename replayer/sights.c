#include "replayer/sights.h"

#include "base/alloc.h"
#include "replayer/part_items.h"

#include <stdlib.h>
#include <string.h>

#define SET_BITS 11
#define WAYS 8
#define SLOT_COUNT (WAYS << SET_BITS)
#define LINE_SIZE 64
#define LINES_PER_PAGE (GUEST_PAGE_SIZE / LINE_SIZE)

/*
 * An item is a slot in 16 bits and these flags in 8. Then comes a struct place if it is new, and
 * for a page that is there a bitmap of the lines that differ, and those lines.
 */
#define IS_NEW_PLACE 1
#define IS_THERE 2

struct slot {
    struct place place;
    uint64_t seen_at; /* the number of a stop */
    bool is_there;
};

struct sights {
    uint64_t stop; /* counts from 1 */
    uint8_t (*pages)[GUEST_PAGE_SIZE];
    struct slot slots[SLOT_COUNT];
};

struct sights *sights_create(void)
{
    struct sights *sights = alloc_zeroed(sizeof(*sights));
    sights->stop = 1;
    /* Not in huge pages: most parts use a few hundred slots, which lie far apart. */
    sights->pages = alloc_zeroed(SLOT_COUNT * GUEST_PAGE_SIZE);
    return sights;
}

void sights_destroy(struct sights *sights)
{
    if (sights) {
        free(sights->pages);
        free(sights);
    }
}

void sights_next_stop(struct sights *sights)
{
    sights->stop++;
}

static bool is_same_page(struct place a, struct place b)
{
    return page_start(a.start) == page_start(b.start) && a.space == b.space && a.kind == b.kind;
}

/* The slot that has the place's page, or else the one of its set that was used longest ago. */
static size_t find_slot(const struct sights *sights, struct place place)
{
    uint64_t hash = ((place.space + place.kind) * GOLDEN_RATIO_64 + place.start / GUEST_PAGE_SIZE);
    size_t first = (hash * GOLDEN_RATIO_64 >> (64 - SET_BITS)) * WAYS;
    size_t oldest = first;
    for (size_t i = first; i < first + WAYS; i++) {
        if (is_same_page(sights->slots[i].place, place)) {
            return i;
        }
        oldest = sights->slots[i].seen_at < sights->slots[oldest].seen_at ? i : oldest;
    }
    return oldest;
}

static bool lines_differ(const uint8_t *a, const uint8_t *b)
{
    typedef uint64_t quarter_line
        __attribute__((vector_size(LINE_SIZE / 4), aligned(1), may_alias));
    const quarter_line *x = (const quarter_line *)a;
    const quarter_line *y = (const quarter_line *)b;
    quarter_line difference = (x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]) | (x[3] ^ y[3]);
    return difference[0] | difference[1];
}

static uint64_t find_changed_lines(const uint8_t *known, const uint8_t *page, size_t start)
{
    /* Most pages are as they were, and the C library has wider vectors to tell that. */
    if (memcmp(known + start, page + start, GUEST_PAGE_SIZE - start) == 0) {
        return 0;
    }
    uint64_t lines = 0;
    for (size_t i = start / LINE_SIZE; i < LINES_PER_PAGE; i++) {
        lines |= (uint64_t)lines_differ(known + i * LINE_SIZE, page + i * LINE_SIZE) << i;
    }
    return lines;
}

static void record_lines(uint8_t *known, const uint8_t *page, size_t start, struct buffer *items)
{
    uint64_t lines = find_changed_lines(known, page, start);
    buffer_append(items, &lines, sizeof(lines));
    for (; lines; lines &= lines - 1) {
        size_t offset = (size_t)__builtin_ctzll(lines) * LINE_SIZE;
        memcpy(known + offset, page + offset, LINE_SIZE);
        buffer_append(items, page + offset, LINE_SIZE);
    }
}

void sights_record(struct sights *sights, struct place place, const uint8_t *page,
                   struct buffer *items)
{
    uint16_t index = find_slot(sights, place);
    struct slot *slot = &sights->slots[index];
    bool has_page = is_same_page(slot->place, place);
    if (slot->seen_at == sights->stop && (!has_page || slot->place.start <= place.start)) {
        return;
    }
    bool is_new = !has_page || slot->place.start != place.start;
    *slot = (struct slot){place, sights->stop, page != NULL};
    const uint8_t head[] = {ITEM_SIGHT, (uint8_t)index, index >> 8,
                            (is_new ? IS_NEW_PLACE : 0) | (page ? IS_THERE : 0)};
    buffer_append(items, head, sizeof(head));
    if (is_new) {
        buffer_append(items, &place, sizeof(place));
    }
    if (page) {
        record_lines(sights->pages[index], page, page_offset(place.start), items);
    }
}

void sights_apply(struct sights *sights, struct cursor *item)
{
    size_t index = cursor_u16(item) % SLOT_COUNT;
    uint8_t flags = cursor_u8(item);
    struct slot *slot = &sights->slots[index];
    if (flags & IS_NEW_PLACE) {
        slot->place.kind = cursor_u64(item);
        slot->place.space = cursor_u64(item);
        slot->place.start = cursor_u64(item);
    }
    slot->seen_at = sights->stop;
    slot->is_there = flags & IS_THERE;
    for (uint64_t lines = slot->is_there ? cursor_u64(item) : 0; lines; lines &= lines - 1) {
        const uint8_t *line = cursor_take(item, LINE_SIZE);
        if (line) {
            memcpy(sights->pages[index] + (size_t)__builtin_ctzll(lines) * LINE_SIZE, line,
                   LINE_SIZE);
        }
    }
}

bool sights_find(const struct sights *sights, struct place place, const uint8_t **page)
{
    size_t index = find_slot(sights, place);
    const struct slot *slot = &sights->slots[index];
    *page = slot->is_there ? sights->pages[index] : NULL;
    return slot->seen_at == sights->stop && is_same_page(slot->place, place) &&
           slot->place.start <= place.start;
}
