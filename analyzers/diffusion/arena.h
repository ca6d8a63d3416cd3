/* Many small allocations that are freed together. A zeroed struct is an empty arena. */
#pragma once

#include "base/util.h"

struct arena_block;

struct arena {
    struct arena_block *newest;
    size_t room; /* that is left in it */
};

/* The memory is aligned for pointers and 64-bit numbers. */
void *arena_zeroed(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *data, size_t size);

/* NULL gives NULL. */
char *arena_string(struct arena *arena, const char *text);

void arena_free(struct arena *arena);
