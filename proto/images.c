#include "proto/images.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#define BOOT_PART_SIZE MIB

struct disk_writer {
    struct chunk_writer *writer;
    struct disk_digest *digest;
    Recount__DiskMap map; /* of the extents written since the last one */
    uint64_t indexes[MAX_EXTENTS_PER_MAP];
    uint8_t digests[MAX_EXTENTS_PER_MAP][DISK_DIGEST_SIZE];
    uint8_t data[EXTENT_SIZE];
};

static struct error *write_data(struct chunk_writer *writer, chunk_kind kind, const uint8_t *data,
                                size_t size)
{
    Recount__Data message = RECOUNT__DATA__INIT;
    message.bytes = (ProtobufCBinaryData){size, (uint8_t *)data};
    return chunk_write(writer, kind, &message.base);
}

struct error *images_write_boot(struct chunk_writer *writer, chunk_kind kind, const uint8_t *data,
                                size_t size)
{
    struct error *error = NULL;
    for (size_t done = 0; done < size && !error; done += BOOT_PART_SIZE) {
        error = write_data(writer, kind, data + done, min_u64(BOOT_PART_SIZE, size - done));
    }
    return error;
}

static struct error *write_map(struct disk_writer *disk)
{
    if (!disk->map.n_extents) {
        return NULL;
    }
    disk->map.extents = disk->indexes;
    disk->map.digests.data = (uint8_t *)disk->digests;
    disk->map.digests.len = disk->map.n_extents * DISK_DIGEST_SIZE;
    struct error *error =
        chunk_write(disk->writer, RECOUNT__CHUNK_KIND__CHUNK_DISK_MAP, &disk->map.base);
    disk->map.n_extents = 0;
    return error;
}

static struct error *write_extent(struct disk_writer *disk, struct disk_source source,
                                  uint64_t index)
{
    struct extent extent = {.index = index};
    size_t size = extent_size(source.size, index);
    struct error *error = source.read(source.context, index * EXTENT_SIZE, disk->data, size);
    if (error || !extent_hash(disk->data, size, extent.digest)) {
        return error;
    }
    error = write_data(disk->writer, RECOUNT__CHUNK_KIND__CHUNK_DISK_DATA, disk->data, size);
    if (error) {
        return error;
    }
    disk_digest_add_extent(disk->digest, &extent);
    disk->indexes[disk->map.n_extents] = index;
    memcpy(disk->digests[disk->map.n_extents], extent.digest, DISK_DIGEST_SIZE);
    return ++disk->map.n_extents == MAX_EXTENTS_PER_MAP ? write_map(disk) : NULL;
}

struct error *images_write_disk(struct chunk_writer *writer, uint32_t disk,
                                struct disk_source source, find_data_fn *find_data,
                                struct disk_digest *digest)
{
    struct disk_writer *state = alloc_zeroed(sizeof(*state));
    state->writer = writer;
    state->digest = digest;
    recount__disk_map__init(&state->map);
    state->map.disk = disk;

    struct error *error = NULL;
    uint64_t offset = find_data(source.context, 0);
    while (offset < source.size && !error) {
        error = write_extent(state, source, offset / EXTENT_SIZE);
        offset = find_data(source.context, align_up(offset + 1, EXTENT_SIZE));
    }
    if (!error) {
        error = write_map(state);
    }
    free(state);
    return error;
}
