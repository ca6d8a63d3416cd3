/* Where a kernel keeps its array of struct page, which has an entry for each frame. */
#pragma once

#include "analyzers/linux/kernel.h"

/* A plain value, good for one boot. */
struct frames {
    gva_t start_variable; /* or 0, in a kernel that cannot move the array */
    uint32_t entry_size;
};

struct error *frames_probe(const struct kernel *kernel, struct frames *frames) MUST_CHECK;

/* The entry of frame 0, as of now. If it cannot be right, that is damage, and the result is 0. */
gva_t frames_start(const struct kernel *kernel, const struct frames *frames);
