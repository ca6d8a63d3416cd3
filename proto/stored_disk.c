#include "proto/stored_disk.h"

#include <stdlib.h>
#include <string.h>

static int compare_with_extent(const void *key, const void *element)
{
    uint64_t index = *(const uint64_t *)key;
    const struct extent *extent = element;
    return (index > extent->index) - (index < extent->index);
}

static const struct extent *find_extent(const struct disk_digest *disk, uint64_t index)
{
    if (!disk->count) {
        return NULL;
    }
    return bsearch(&index, disk->extents, disk->count, sizeof(*disk->extents), compare_with_extent);
}

static bool content_matches(const struct stored_disk *disk, const struct extent *extent,
                            const Recount__Data *content)
{
    uint8_t digest[DISK_DIGEST_SIZE];
    return content->base.descriptor == &recount__data__descriptor &&
           content->bytes.len == extent_size(disk->digest.size, extent->index) &&
           extent_hash(content->bytes.data, content->bytes.len, digest) &&
           memcmp(digest, extent->digest, DISK_DIGEST_SIZE) == 0;
}

static struct error *load_extent(struct stored_disk *disk, const struct extent *extent,
                                 struct cached_extent *slot)
{
    struct chunk chunk;
    ProtobufCMessage *message = NULL;
    struct error *error = chunk_read(disk->chunks, extent->chunk_offset, &chunk);
    if (!error) {
        error = chunk_decode(disk->chunks, &message);
    }
    if (error) {
        return error;
    }
    if (!content_matches(disk, extent, (Recount__Data *)message)) {
        chunk_free_message(message);
        return chunk_damaged(disk->chunks, "is not the part of the disk that its map names");
    }
    chunk_free_message(slot->content);
    *slot = (struct cached_extent){extent, (Recount__Data *)message};
    return NULL;
}

static struct error *read_stored(void *context, uint64_t offset, void *data, size_t size)
{
    struct stored_disk *disk = context;
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t index = (offset + done) / EXTENT_SIZE;
        size_t within = (offset + done) % EXTENT_SIZE;
        part = min_u64(size - done, EXTENT_SIZE - within);
        const struct extent *extent = find_extent(&disk->digest, index);
        if (!extent) {
            memset((uint8_t *)data + done, 0, part);
            continue;
        }
        struct cached_extent *slot = &disk->cache[index % STORED_DISK_CACHE_SLOTS];
        struct error *error = slot->extent == extent ? NULL : load_extent(disk, extent, slot);
        if (error) {
            return error;
        }
        memcpy((uint8_t *)data + done, slot->content->bytes.data + within, part);
    }
    return NULL;
}

struct disk_source stored_disk_source(struct stored_disk *disk)
{
    return (struct disk_source){disk, disk->digest.size, read_stored};
}

struct error *stored_disk_verify(struct stored_disk *disk)
{
    struct error *error = NULL;
    for (size_t i = 0; i < disk->digest.count && !error; i++) {
        error = load_extent(disk, &disk->digest.extents[i], &disk->cache[0]);
    }
    return error;
}

void stored_disk_free(struct stored_disk *disk)
{
    for (size_t i = 0; i < STORED_DISK_CACHE_SLOTS; i++) {
        chunk_free_message(disk->cache[i].content);
    }
    disk_digest_free(&disk->digest);
}
