/* The guest programs, as the build linked them. */
#pragma once

#include "machine/ram.h"

/* An entry of the image's table. The first three members are guest addresses. */
struct guest_case {
    uint32_t name;
    uint32_t file;
    uint32_t entry;
    uint32_t window; /* in GiB */
};

struct image {
    struct ram memory;
    size_t size;
    gva_t start;
    const struct guest_case *cases;
    size_t case_count;
};

void image_load(struct image *image);
void image_release(struct image *image);

const char *image_text(const struct image *image, uint32_t address);
const struct guest_case *image_find_case(const struct image *image, const char *name);
