#include "analyzers/diffusion/arena.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_SIZE (64 * KIB)

struct arena_block {
    struct arena_block *older;
    uint8_t data[];
};

void *arena_zeroed(struct arena *arena, size_t size)
{
    size = align_up(size, sizeof(uint64_t));
    if (!arena->newest || size > arena->room) {
        arena->room = max_u64(size, BLOCK_SIZE);
        struct arena_block *block = alloc_zeroed(sizeof(*block) + arena->room);
        block->older = arena->newest;
        arena->newest = block;
    }
    arena->room -= size;
    return arena->newest->data + arena->room;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    return memcpy(arena_zeroed(arena, size), data, size);
}

char *arena_string(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text, strlen(text) + 1) : NULL;
}

void arena_free(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
    arena->room = 0;
}
