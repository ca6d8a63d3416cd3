#include "proto/reader.h"

#include "base/alloc.h"
#include "proto/images.h"
#include "proto/joins.h"

#include <stdlib.h>
#include <string.h>

struct reader {
    struct chunk_reader *chunks;
    struct chunk chunk; /* the last one in sequence; disks read others in between */
    struct recording recording;
    struct batch batch;
    uint64_t batch_offset;                  /* of the chunk that `batch` holds, or 0 */
    uint64_t final_batch_offset;            /* as far as a survey found, or 0 */
    uint64_t unmapped[MAX_EXTENTS_PER_MAP]; /* offsets of disk data that awaits its map */
    size_t unmapped_count;
};

const char *end_reason_name(Recount__EndReason reason)
{
    static const char *const names[] = {
        [RECOUNT__END_REASON__END_POWER_OFF] = "power-off",
        [RECOUNT__END_REASON__END_RESET] = "reset",
        [RECOUNT__END_REASON__END_ESCAPE_KEY] = "escape-key",
        [RECOUNT__END_REASON__END_SIGNAL] = "signal",
        [RECOUNT__END_REASON__END_CONSOLE_CLOSED] = "console-closed",
    };
    return (size_t)reason < ARRAY_SIZE(names) ? names[reason] : NULL;
}

static struct error *next_chunk(struct reader *reader)
{
    return chunk_read(reader->chunks, reader->chunk.end, &reader->chunk);
}

static struct error *misplaced(const struct reader *reader)
{
    return chunk_damaged(reader->chunks, "is out of place");
}

static struct error *expect_chunk(struct reader *reader, chunk_kind kind)
{
    struct error *error = next_chunk(reader);
    return error || reader->chunk.kind == kind ? error : misplaced(reader);
}

static bool config_is_sane(const Recount__Config *config)
{
    for (size_t i = 0; i < config->n_disk_sizes; i++) {
        if (config->disk_sizes[i] == 0 || config->disk_sizes[i] > MAX_DISK_SIZE) {
            return false;
        }
    }
    return config->n_disk_sizes <= RECORDING_MAX_DISKS && config->memory_size > 0 &&
           config->kernel_size <= MAX_BOOT_IMAGE_SIZE &&
           config->initrd_size <= MAX_BOOT_IMAGE_SIZE &&
           (!config->has_mac || config->mac.len == RECORDING_MAC_SIZE);
}

static struct error *read_config(struct reader *reader)
{
    ProtobufCMessage *message;
    struct error *error = expect_chunk(reader, RECOUNT__CHUNK_KIND__CHUNK_CONFIG);
    if (!error) {
        error = chunk_decode(reader->chunks, &message);
    }
    if (error) {
        return error;
    }
    struct recording *recording = &reader->recording;
    recording->config = (Recount__Config *)message;
    if (!config_is_sane(recording->config)) {
        return chunk_damaged(reader->chunks, "describes an impossible machine");
    }
    for (size_t i = 0; i < recording->config->n_disk_sizes; i++) {
        recording->disks[i].chunks = reader->chunks;
        recording->disks[i].digest.size = recording->config->disk_sizes[i];
    }
    return NULL;
}

static struct error *read_boot_image(struct reader *reader, chunk_kind kind, uint64_t size,
                                     struct buffer *image)
{
    while (image->size < size) {
        ProtobufCMessage *message;
        struct error *error = expect_chunk(reader, kind);
        if (!error) {
            error = chunk_decode(reader->chunks, &message);
        }
        if (error) {
            return error;
        }
        const ProtobufCBinaryData *part = &((Recount__Data *)message)->bytes;
        buffer_append(image, part->data, part->len);
        chunk_free_message(message);
    }
    return image->size == size ? NULL : chunk_damaged(reader->chunks, "overruns its image");
}

static bool apply_map(struct reader *reader, const Recount__DiskMap *map)
{
    if (map->disk >= reader->recording.config->n_disk_sizes ||
        map->n_extents != reader->unmapped_count ||
        map->digests.len != map->n_extents * DISK_DIGEST_SIZE) {
        return false;
    }
    struct disk_digest *disk = &reader->recording.disks[map->disk].digest;
    for (size_t i = 0; i < map->n_extents; i++) {
        struct extent extent = {.index = map->extents[i], .chunk_offset = reader->unmapped[i]};
        if (extent.index >= extent_count(disk->size) ||
            (disk->count && extent.index <= disk->extents[disk->count - 1].index)) {
            return false;
        }
        memcpy(extent.digest, map->digests.data + i * DISK_DIGEST_SIZE, DISK_DIGEST_SIZE);
        disk_digest_add_extent(disk, &extent);
    }
    reader->unmapped_count = 0;
    return true;
}

static struct error *take_disk_chunk(struct reader *reader)
{
    if (reader->chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_DISK_DATA &&
        reader->unmapped_count < MAX_EXTENTS_PER_MAP) {
        reader->unmapped[reader->unmapped_count++] = reader->chunk.offset;
        return NULL;
    }
    if (reader->chunk.kind != RECOUNT__CHUNK_KIND__CHUNK_DISK_MAP) {
        return misplaced(reader);
    }
    ProtobufCMessage *message;
    struct error *error = chunk_decode(reader->chunks, &message);
    if (!error && !apply_map(reader, (Recount__DiskMap *)message)) {
        error = chunk_damaged(reader->chunks, "is a map that does not fit its disk");
    }
    chunk_free_message(message);
    return error;
}

static struct error *take_start(struct reader *reader)
{
    if (reader->unmapped_count) {
        return misplaced(reader);
    }
    ProtobufCMessage *message;
    struct error *error = chunk_decode(reader->chunks, &message);
    if (error) {
        return error;
    }
    struct recording *recording = &reader->recording;
    recording->start = (Recount__Start *)message;
    recording->start_time = recording->start->time;
    recording->image_bytes = reader->chunk.end;
    return joins_check(recording->start, reader->chunks);
}

static struct error *read_images(struct reader *reader)
{
    struct recording *recording = &reader->recording;
    struct error *error = read_boot_image(reader, RECOUNT__CHUNK_KIND__CHUNK_KERNEL,
                                          recording->config->kernel_size, &recording->kernel);
    if (!error) {
        error = read_boot_image(reader, RECOUNT__CHUNK_KIND__CHUNK_INITRD,
                                recording->config->initrd_size, &recording->initrd);
    }
    while (!error && !(error = next_chunk(reader))) {
        if (reader->chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_START) {
            return take_start(reader);
        }
        error = take_disk_chunk(reader);
    }
    return error;
}

struct error *reader_open(const char *path, struct reader **reader)
{
    struct reader *opened = alloc_zeroed(sizeof(*opened));
    struct error *error = chunk_reader_open(path, &opened->chunks, &opened->chunk.end);
    if (!error) {
        error = read_config(opened);
    }
    if (!error) {
        error = read_images(opened);
    }
    if (error) {
        reader_close(opened);
        return error;
    }
    *reader = opened;
    return NULL;
}

void reader_close(struct reader *reader)
{
    if (!reader) {
        return;
    }
    struct recording *recording = &reader->recording;
    for (size_t i = 0; i < RECORDING_MAX_DISKS; i++) {
        stored_disk_free(&recording->disks[i]);
    }
    chunk_free_message(recording->config);
    chunk_free_message(recording->start);
    chunk_free_message(recording->end);
    buffer_free(&recording->kernel);
    buffer_free(&recording->initrd);
    batch_free(&reader->batch);
    chunk_reader_close(reader->chunks);
    free(reader);
}

struct recording *reader_recording(struct reader *reader)
{
    return &reader->recording;
}

static struct error *decode_batch(struct reader *reader)
{
    reader->batch_offset = 0;
    struct error *error = batch_decode(&reader->batch, reader->chunks);
    if (error) {
        return error;
    }
    uint64_t slice_count = checks_slice_count(reader->recording.config->memory_size);
    if (reader->batch.mark.check.memory_slice >= slice_count) {
        return chunk_damaged(reader->chunks, "checks memory that the machine does not have");
    }
    reader->batch_offset = reader->chunk.offset;
    return NULL;
}

static struct error *take_batch(struct reader *reader)
{
    struct error *error = decode_batch(reader);
    if (error) {
        return error;
    }
    struct mark *previous = &reader->recording.last_mark;
    const struct mark *mark = &reader->batch.mark;
    if (reader->batch.origin != previous->position.branches ||
        position_before(mark->position, previous->position) || mark->elapsed < previous->elapsed) {
        return chunk_damaged(reader->chunks, "does not follow from the one before");
    }
    *previous = *mark;
    return NULL;
}

static struct error *check_end(const struct reader *reader, const Recount__End *end)
{
    if (!end_reason_name(end->reason)) {
        return chunk_too_new(reader->chunks, "reason for ending");
    }
    const struct recording *recording = &reader->recording;
    bool fits = end->memory_digest.len == MEMORY_DIGEST_SIZE &&
                end->n_disk_digests == recording->config->n_disk_sizes;
    for (size_t i = 0; i < end->n_disk_digests; i++) {
        fits = fits && end->disk_digests[i].len == DISK_DIGEST_SIZE;
    }
    return fits ? chunk_expect_end(reader->chunks)
                : chunk_damaged(reader->chunks, "is an end that does not fit the recording");
}

static struct error *take_end(struct reader *reader)
{
    ProtobufCMessage *message;
    struct error *error = chunk_decode(reader->chunks, &message);
    if (!error) {
        error = check_end(reader, (Recount__End *)message);
    }
    if (error) {
        chunk_free_message(message);
        return error;
    }
    reader->recording.end = (Recount__End *)message;
    return NULL;
}

struct error *reader_next(struct reader *reader, const struct batch **batch)
{
    *batch = NULL;
    if (reader->recording.end) {
        return NULL;
    }
    struct error *error = next_chunk(reader);
    if (error) {
        return error;
    }
    reader->recording.log_bytes = reader->chunk.end - reader->recording.image_bytes;
    if (reader->chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_END) {
        return take_end(reader);
    }
    if (reader->chunk.kind != RECOUNT__CHUNK_KIND__CHUNK_EVENTS) {
        return misplaced(reader);
    }
    error = take_batch(reader);
    *batch = error ? NULL : &reader->batch;
    return error;
}

struct reader_place reader_place(const struct reader *reader)
{
    struct reader_place place = {.offset = reader->chunk.offset};
    memcpy(place.link, reader->chunk.link, LINK_SIZE);
    return place;
}

static struct error *reread(struct reader *reader, const struct reader_place *place)
{
    if (reader->chunk.offset == place->offset && reader->batch_offset == place->offset) {
        return NULL;
    }
    reader->batch_offset = 0;
    struct error *error = chunk_read(reader->chunks, place->offset, &reader->chunk);
    if (error) {
        return error;
    }
    if (memcmp(reader->chunk.link, place->link, LINK_SIZE) != 0) {
        return chunk_damaged(reader->chunks, "has changed since it was first read");
    }
    return reader->chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS ? decode_batch(reader) : NULL;
}

struct error *reader_return(struct reader *reader, const struct reader_place *place,
                            const struct batch **batch)
{
    struct recording *recording = &reader->recording;
    chunk_free_message(recording->end);
    recording->end = NULL;
    struct error *error = reread(reader, place);
    *batch = reader->batch_offset ? &reader->batch : NULL;
    recording->last_mark = *batch ? reader->batch.mark : (struct mark){0};
    recording->log_bytes = reader->chunk.end - recording->image_bytes;
    return error;
}

enum error_kind reader_survey(struct reader *reader, uint8_t link[LINK_SIZE])
{
    struct chunk chunk = reader->chunk;
    struct error *error = NULL;
    while (!error) {
        if (chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS) {
            reader->final_batch_offset = chunk.offset;
        }
        memcpy(link, chunk.link, LINK_SIZE);
        error = chunk_read(reader->chunks, chunk.end, &chunk);
    }
    /* Whoever reads on will meet it again. */
    enum error_kind kind = error->kind;
    error_free(error);
    return kind;
}

uint64_t reader_final_branches(struct reader *reader)
{
    if (!reader->final_batch_offset) {
        return 0;
    }
    struct chunk chunk;
    struct batch batch = {0};
    struct error *error = chunk_read(reader->chunks, reader->final_batch_offset, &chunk);
    if (!error && chunk.kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS) {
        error = batch_decode(&batch, reader->chunks);
    }
    uint64_t branches = error ? 0 : batch.mark.position.branches;
    error_free(error);
    batch_free(&batch);
    return branches;
}

struct chunk_reader *reader_chunks(struct reader *reader)
{
    return reader->chunks;
}

struct chunk reader_last_chunk(const struct reader *reader)
{
    return reader->chunk;
}
