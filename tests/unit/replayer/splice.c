#include "splice.h"

#include "proto/inherit.h"
#include "replayer/cut.h"

#include <unistd.h>

struct error *splice_cut(const char *source, struct replay_target from, struct replay_target until,
                         const char *path)
{
    unlink(path);
    struct replay *replay =
        open_seekable(source, (struct checkpoint_options){.no_cache = true}, NULL);
    struct chunk_writer *file;
    expect_success(chunk_writer_create(path, &file));
    bool is_short;
    struct error *error = cut_find_start(replay, from);
    if (!error) {
        error =
            cut_write(replay, until, (struct cut_origin){"test", source, NULL}, file, &is_short);
    }
    chunk_writer_close(file);
    replay_close(replay);
    return error;
}

static void copy_volume(struct writer *writer, struct reader *part, unsigned volume, bool lies)
{
    static uint8_t data[EXTENT_SIZE];
    struct disk_source source = stored_disk_source(reader_volume(part, volume));
    size_t extent = volume == MEMORY_VOLUME ? MEMORY_EXTENT_SIZE : EXTENT_SIZE;
    struct chunk_encoder encoder = {0};
    for (uint64_t offset = 0; offset < source.size; offset += extent) {
        size_t size = min_u64(extent, source.size - offset);
        expect_success(source.read(source.context, offset, data, size));
        data[size - 1] ^= lies && offset + size == source.size; /* where no guest looks */
        expect_success(writer_put_extent(writer, &encoder, volume, offset / extent, data));
    }
    chunk_encoder_free(&encoder);
}

static bool copy_batch(struct writer *writer, struct reader *part)
{
    const struct batch *batch;
    expect_success(reader_next(part, &batch));
    if (batch) {
        expect_success(writer_put_batch(writer, batch));
    }
    return batch != NULL;
}

/* As in a live recording, the log goes on while the checkpoint is being stored. */
static void copy_part(struct writer *writer, struct reader *part, enum lie lie)
{
    struct checkpoint_state *state = &reader_recording(part)->checkpoint;
    state->machine.data[state->machine.size / 2] ^= lie == LIE_IN_MACHINE;
    state->clock.rate ^= lie == LIE_IN_CLOCK;
    state->checks.frames ^= lie == LIE_IN_CHECKS;
    expect_success(writer_begin_segment(writer, state));
    assert_true(copy_batch(writer, part));
    copy_volume(writer, part, MEMORY_VOLUME, lie == LIE_IN_MEMORY || lie == LIE_IN_LAST_MEMORY);
    if (reader_recording(part)->config->n_disk_sizes) {
        copy_volume(writer, part, 0, lie == LIE_IN_DISK);
    }
    expect_success(writer_end_segment(writer, 0));
    while (copy_batch(writer, part)) {
    }
}

void splice_join(const char *path, const char *const *cuts, size_t count, enum lie lie)
{
    unlink(path);
    struct chunk_writer *file;
    struct writer *writer;
    struct reader *parts[SPLICE_MAX_CUTS] = {0};
    assert_in_range(count, 1, SPLICE_MAX_CUTS);
    for (size_t i = 0; i < count; i++) {
        expect_success(reader_open(cuts[i], &parts[i]));
    }
    const struct recording *first = reader_recording(parts[0]);
    expect_success(chunk_writer_create(path, &file));
    expect_success(inherit_images(file, parts[0]));
    expect_success(writer_start(file, first->config, first->start, &writer));
    for (size_t i = 0; i < count; i++) {
        size_t liar = lie == LIE_IN_LAST_MEMORY ? count - 1 : 2;
        copy_part(writer, parts[i], i == liar ? lie : NO_LIE);
    }
    const Recount__End *end = reader_recording(parts[count - 1])->end;
    expect_success(writer_put_message(writer, RECOUNT__CHUNK_KIND__CHUNK_END, &end->base));
    expect_success(writer_sync(writer));
    writer_free(writer);
    chunk_writer_close(file);
    for (size_t i = 0; i < count; i++) {
        reader_close(parts[i]);
    }
}
