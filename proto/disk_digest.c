#include "proto/disk_digest.h"

#include "base/alloc.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define WORD_BITS 64

bool extent_hash(const uint8_t *data, size_t size, uint8_t digest[DISK_DIGEST_SIZE])
{
    if (data[0] == 0 && memcmp(data, data + 1, size - 1) == 0) {
        return false;
    }
    crypto_generichash_blake2b(digest, DISK_DIGEST_SIZE, data, size, NULL, 0);
    return true;
}

void disk_digest_add_extent(struct disk_digest *disk, const struct extent *extent)
{
    disk->extents = alloc_grow(disk->extents, &disk->capacity, disk->count + 1, sizeof(*extent));
    disk->extents[disk->count++] = *extent;
}

void disk_digest_note_write(struct disk_digest *disk, uint64_t offset, size_t size)
{
    assert(offset <= disk->size && size <= disk->size - offset);
    if (!disk->written) {
        disk->written = alloc_zeroed((extent_count(disk->size) / WORD_BITS + 1) * sizeof(uint64_t));
    }
    for (uint64_t i = offset / EXTENT_SIZE; i < extent_count(offset + size); i++) {
        disk->written[i / WORD_BITS] |= BIT(i % WORD_BITS);
    }
}

/* The first written extent at `index` or after it, or UINT64_MAX. */
static uint64_t next_written(const struct disk_digest *disk, uint64_t index)
{
    for (; disk->written && index < extent_count(disk->size);
         index = align_up(index + 1, WORD_BITS)) {
        uint64_t bits = disk->written[index / WORD_BITS] >> (index % WORD_BITS);
        if (bits) {
            return index + __builtin_ctzll(bits);
        }
    }
    return UINT64_MAX;
}

static void absorb(crypto_generichash_blake2b_state *state, const struct extent *extent)
{
    uint64_t offset = extent->index * EXTENT_SIZE;
    crypto_generichash_blake2b_update(state, (const uint8_t *)&offset, sizeof(offset));
    crypto_generichash_blake2b_update(state, extent->digest, DISK_DIGEST_SIZE);
}

struct error *disk_digest_compute(const struct disk_digest *disk, struct disk_source current,
                                  uint8_t digest[DISK_DIGEST_SIZE])
{
    crypto_generichash_blake2b_state state;
    crypto_generichash_blake2b_init(&state, NULL, 0, DISK_DIGEST_SIZE);
    uint8_t *data = alloc_zeroed(EXTENT_SIZE);
    struct error *error = NULL;
    size_t stored = 0;
    struct extent written = {.index = next_written(disk, 0)};
    while (!error) {
        for (; stored < disk->count && disk->extents[stored].index <= written.index; stored++) {
            if (disk->extents[stored].index != written.index) {
                absorb(&state, &disk->extents[stored]);
            }
        }
        if (written.index == UINT64_MAX) {
            break;
        }
        size_t size = extent_size(disk->size, written.index);
        error = current.read(current.context, written.index * EXTENT_SIZE, data, size);
        if (!error && extent_hash(data, size, written.digest)) {
            absorb(&state, &written);
        }
        written.index = next_written(disk, written.index + 1);
    }
    crypto_generichash_blake2b_final(&state, digest, DISK_DIGEST_SIZE);
    free(data);
    return error;
}

void disk_digest_free(struct disk_digest *disk)
{
    free(disk->extents);
    free(disk->written);
    *disk = (struct disk_digest){0};
}
