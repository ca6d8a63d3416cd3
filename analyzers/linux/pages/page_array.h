/* The kernel's array of struct page, which describes each frame. Private to this folder. */
#pragma once

#include "analyzers/linux/kernel.h"

enum page_field {
    PAGE_LINK,
    PAGE_HEAD,
    PAGE_MAPPING,
    PAGE_PRIVATE,
    PAGE_MAP_COUNT,
    PAGE_REFERENCES,

    PAGE_FIELD_COUNT,
};

/* A plain value that borrows the kernel, and is good at one position. */
struct page_array {
    const struct kernel *kernel;
    gva_t start;
    uint32_t entry_size;
    struct member layout[PAGE_FIELD_COUNT];
    struct ram_range ram[REPLAY_MAX_RAM_RANGES];
    size_t ram_count;
    uint64_t limit; /* the frame after the last of RAM */
};

/* If its place is damaged, that is reported, and no frame counts as RAM. */
struct error *page_array_open(const struct kernel *kernel, struct page_array *array) MUST_CHECK;

bool page_array_is_ram(const struct page_array *array, uint64_t first, uint64_t count);

/* As kernel_get(), for a frame of RAM. */
uint64_t page_array_get(const struct page_array *array, uint64_t frame, enum page_field field);

/* The frame of RAM whose struct page has its list link at `link`. False if there is none. */
bool page_array_find_link(const struct page_array *array, gva_t link, uint64_t *frame);

/* The first frame of the compound page that a frame of RAM is part of, or else that frame. */
uint64_t page_array_head(const struct page_array *array, uint64_t frame);
