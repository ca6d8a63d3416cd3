/* Reading what an address_space holds in memory. Private to this folder. */
#pragma once

#include "analyzers/linux/content/peek.h"

#define SECTOR_SIZE 512
#define SECTORS_PER_PAGE (GUEST_PAGE_SIZE / SECTOR_SIZE)
#define ALL_SECTORS (BIT(SECTORS_PER_PAGE) - 1)

struct cached_page {
    /* A bit for each sector of `data` that holds the file's content. The rest are zeros. */
    unsigned sectors;
    /* The cache has a note in place of the page. In tmpfs, that is its place in swap. */
    bool is_evicted;
    /* The kernel is filling the page, from storage or from another page. */
    bool is_being_filled;
    uint8_t data[GUEST_PAGE_SIZE];
};

/* `has_buffers` says that the mapping's owner keeps buffer_heads, which can fill part of a page. */
void page_cache_read(struct peek *peek, gva_t mapping, uint64_t index, bool has_buffers,
                     struct cached_page *page);
