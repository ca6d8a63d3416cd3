#include "analyzers/linux/content/page_cache.h"

#include <string.h>

/* The low bits of an xarray's entry say what it is. */
#define ENTRY_IS_VALUE 1
#define ENTRY_TAG_BITS 2
#define ENTRY_TAG_INTERNAL 2

#define MAX_FOLIO_PAGES (GIB / GUEST_PAGE_SIZE)

static bool is_internal(uint64_t entry)
{
    return (entry & (BIT(ENTRY_TAG_BITS) - 1)) == ENTRY_TAG_INTERNAL;
}

/* An entry that spans several places is in the first, and the others hold that place's number. */
static uint64_t node_entry(struct peek *peek, gva_t node, uint64_t place, uint64_t width)
{
    gva_t entries = peek_member(peek, node, PART_NODE_ENTRIES);
    uint64_t entry = peek_pointer(peek, entries + place * sizeof(entry));
    if (is_internal(entry) && entry >> ENTRY_TAG_BITS < width) {
        return peek_pointer(peek, entries + (entry >> ENTRY_TAG_BITS) * sizeof(entry));
    }
    return entry;
}

/* Returns a folio, a value or 0. */
static uint64_t find_entry(struct peek *peek, gva_t mapping, uint64_t index)
{
    uint64_t width = peek->content->layout[PART_NODE_ENTRIES].size / sizeof(gva_t);
    uint64_t entry = peek_get(peek, mapping, PART_MAPPING_PAGES);
    if (!is_internal(entry)) {
        return index == 0 ? entry : 0;
    }
    for (uint64_t above = 64; is_internal(entry);) {
        gva_t node = entry - ENTRY_TAG_INTERNAL;
        uint64_t shift = peek_get(peek, node, PART_NODE_SHIFT);
        if (shift >= above) {
            peek_fail_damaged(peek);
            return 0;
        }
        if (index >> shift >= width) {
            return 0;
        }
        entry = node_entry(peek, node, index >> shift, width);
        index &= BIT(shift) - 1;
        above = shift;
    }
    return entry;
}

/* Of the page that starts `start` bytes into the folio. */
static unsigned sectors_in_buffers(struct peek *peek, gva_t folio, uint64_t start)
{
    unsigned sectors = 0;
    gva_t buffer = peek_get(peek, folio, PART_PAGE_PRIVATE);
    uint64_t buffer_start = 0;
    for (unsigned sector = 0; sector < SECTORS_PER_PAGE && peek_step(peek, 1);) {
        uint64_t buffer_end = buffer_start + peek_get(peek, buffer, PART_BUFFER_SIZE);
        if (start + sector * SECTOR_SIZE >= buffer_end) {
            buffer = peek_get(peek, buffer, PART_BUFFER_NEXT);
            buffer_start = buffer_end;
            continue;
        }
        if (peek_get(peek, buffer, PART_BUFFER_STATE) & BIT(peek->content->buffer_is_current)) {
            sectors |= BIT(sector);
        }
        sector++;
    }
    return sectors;
}

static void judge_page(struct peek *peek, gva_t folio, uint64_t start, bool has_buffers,
                       struct cached_page *page)
{
    const struct content *content = peek->content;
    uint64_t flags = peek_get(peek, folio, PART_PAGE_FLAGS);
    if (flags & BIT(content->page_is_current)) {
        page->sectors = ALL_SECTORS;
        return;
    }
    page->is_being_filled = flags & BIT(content->page_is_locked);
    if (page->is_being_filled && flags & BIT(content->page_is_dirty)) {
        /* Migration puts the new page in the cache before it copies the old one. */
        peek_fail_changing(peek);
    } else if (has_buffers && flags & BIT(content->page_has_private)) {
        page->sectors = sectors_in_buffers(peek, folio, start);
    }
}

static gpa_t folio_address(struct peek *peek, gva_t folio)
{
    const struct frames *frames = &peek->content->frames;
    gva_t pages = frames_start(peek->content->kernel, frames);
    if (!pages || folio < pages || (folio - pages) % frames->entry_size != 0) {
        peek_fail_damaged(peek);
    }
    return (folio - pages) / frames->entry_size * GUEST_PAGE_SIZE;
}

static void copy_sectors(struct peek *peek, gpa_t address, struct cached_page *page)
{
    const struct replay *replay = kernel_replay(peek->content->kernel);
    for (size_t start = 0; start < GUEST_PAGE_SIZE; start += SECTOR_SIZE) {
        if (page->sectors & BIT(start / SECTOR_SIZE) &&
            !replay_read_physical(replay, address + start, page->data + start, SECTOR_SIZE)) {
            peek_fail_damaged(peek);
        }
    }
}

void page_cache_read(struct peek *peek, gva_t mapping, uint64_t index, bool has_buffers,
                     struct cached_page *page)
{
    memset(page, 0, sizeof(*page));
    gva_t folio = find_entry(peek, mapping, index);
    page->is_evicted = folio & ENTRY_IS_VALUE;
    if (!folio || page->is_evicted) {
        return;
    }
    uint64_t pages_before = index - peek_get(peek, folio, PART_PAGE_INDEX);
    if (peek_get(peek, folio, PART_PAGE_MAPPING) != mapping || pages_before >= MAX_FOLIO_PAGES) {
        peek_fail_damaged(peek);
        return;
    }
    uint64_t start = pages_before * GUEST_PAGE_SIZE;
    judge_page(peek, folio, start, has_buffers, page);
    copy_sectors(peek, folio_address(peek, folio) + start, page);
}
