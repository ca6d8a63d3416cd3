#include "proto/part_file.h"

#include "base/alloc.h"
#include "proto/seal.h"

#include <assert.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define PART_MAGIC "RCNTPART"
#define PART_VERSION 2
#define COMPRESSION_LEVEL 1

#define KEY_SIZE crypto_secretstream_xchacha20poly1305_KEYBYTES
#define STREAM_HEADER_SIZE crypto_secretstream_xchacha20poly1305_HEADERBYTES
#define STREAM_OVERHEAD crypto_secretstream_xchacha20poly1305_ABYTES
#define TAG_LAST crypto_secretstream_xchacha20poly1305_TAG_FINAL
#define MAX_PACKED_SIZE ZSTD_COMPRESSBOUND(PART_MAX_BLOCK_SIZE)

_Static_assert(sizeof(struct part_label) == 104, "the label is part of the format");

/* Every block is bound to the label. */
struct stream {
    struct part_label label;
    crypto_secretstream_xchacha20poly1305_state state;
    uint8_t packed[MAX_PACKED_SIZE];
    uint8_t sealed[MAX_PACKED_SIZE + STREAM_OVERHEAD];
};

struct part_writer {
    part_write_fn *write;
    void *context;
    ZSTD_CCtx *compressor;
    struct stream stream;
};

struct part_reader {
    char *name;
    part_read_fn *read;
    void *context;
    uint8_t key[KEY_SIZE];
    bool has_begun;
    struct stream stream;
    uint8_t block[PART_MAX_BLOCK_SIZE];
};

static void find_key(struct reader *reader, uint8_t key[KEY_SIZE])
{
    const struct seal *seal = reader_recording(reader)->seal;
    memset(key, 0, KEY_SIZE);
    if (seal) {
        crypto_generichash(key, KEY_SIZE, (const uint8_t *)PART_MAGIC, strlen(PART_MAGIC),
                           seal_cache_key(seal), TREE_KEY_SIZE);
    }
}

struct error *part_label_make(struct reader *reader, const char *analyzer, uint64_t segment,
                              struct part_label *label)
{
    const struct recording *recording = reader_recording(reader);
    if (segment < recording->first_segment || segment > recording->last_segment) {
        return error_new(ERROR_FAILED,
                         "there is no segment %" PRIu64 ": the recording's first is %" PRIu64
                         ", and its last %" PRIu64,
                         segment, recording->first_segment, recording->last_segment);
    }
    bool is_last = segment == recording->last_segment;
    struct segment bound;
    struct error *error = reader_segment(reader, is_last ? segment : segment + 1, &bound);
    if (error) {
        return error;
    }
    *label = (struct part_label){
        .version = PART_VERSION,
        .segment = segment,
        .file_size = is_last ? chunk_reader_size(reader_chunks(reader)) : 0,
    };
    assert(strlen(analyzer) < sizeof(label->analyzer));
    memcpy(label->magic, PART_MAGIC, sizeof(label->magic));
    memcpy(label->analyzer, analyzer, strlen(analyzer) + 1);
    memcpy(label->recording, reader_head(reader)->start.digest, LINK_SIZE);
    memcpy(label->link, bound.start.digest, LINK_SIZE);
    return NULL;
}

struct error *part_label_check(struct reader *reader, const char *analyzer,
                               const struct part_label *label)
{
    if (memcmp(label->magic, PART_MAGIC, sizeof(label->magic)) != 0) {
        return error_new(ERROR_FAILED, "it is not a part; --part makes those");
    }
    if (label->version != PART_VERSION) {
        return error_new(ERROR_FAILED,
                         "its format is version %" PRIu32 "; make it again with this recount",
                         label->version);
    }
    if (memcmp(label->recording, reader_head(reader)->start.digest, LINK_SIZE) != 0) {
        return error_new(ERROR_FAILED, "it is a part of another recording");
    }
    struct part_label expected;
    struct error *error = part_label_make(reader, analyzer, label->segment, &expected);
    if (error) {
        return error;
    }
    if (memcmp(label->analyzer, expected.analyzer, sizeof(label->analyzer)) != 0) {
        return error_new(ERROR_FAILED, "it was made by another command than %s", analyzer);
    }
    if (memcmp(label, &expected, sizeof(expected)) != 0) {
        return error_new(ERROR_FAILED, "it was made when the recording was shorter or longer; "
                                       "make it again");
    }
    return NULL;
}

struct error *part_writer_create(struct reader *reader, const struct part_label *label,
                                 part_write_fn *write, void *context, struct part_writer **writer)
{
    struct part_writer *created = *writer = alloc_zeroed(sizeof(*created));
    created->write = write;
    created->context = context;
    created->stream.label = *label;
    created->compressor = ZSTD_createCCtx();
    if (!created->compressor) {
        return error_new(ERROR_FAILED, "cannot make a compressor");
    }
    uint8_t key[KEY_SIZE];
    uint8_t header[STREAM_HEADER_SIZE];
    find_key(reader, key);
    crypto_secretstream_xchacha20poly1305_init_push(&created->stream.state, header, key);
    sodium_memzero(key, sizeof(key));
    return write(context, label, sizeof(*label)) ?: write(context, header, sizeof(header));
}

struct error *part_write_block(struct part_writer *writer, const struct buffer *block, bool is_last)
{
    assert(block->size <= PART_MAX_BLOCK_SIZE);
    struct stream *stream = &writer->stream;
    size_t packed_size = ZSTD_compressCCtx(writer->compressor, stream->packed, MAX_PACKED_SIZE,
                                           block->data, block->size, COMPRESSION_LEVEL);
    if (ZSTD_isError(packed_size)) {
        return error_new(ERROR_FAILED, "cannot compress: %s", ZSTD_getErrorName(packed_size));
    }
    crypto_secretstream_xchacha20poly1305_push(&stream->state, stream->sealed, NULL, stream->packed,
                                               packed_size, (const uint8_t *)&stream->label,
                                               sizeof(stream->label), is_last ? TAG_LAST : 0);
    uint32_t size = packed_size + STREAM_OVERHEAD;
    return writer->write(writer->context, &size, sizeof(size))
               ?: writer->write(writer->context, stream->sealed, size);
}

void part_writer_close(struct part_writer *writer)
{
    if (writer) {
        ZSTD_freeCCtx(writer->compressor);
        free(writer);
    }
}

struct part_reader *part_reader_create(struct reader *reader, const struct part_label *label,
                                       const char *name, part_read_fn *read, void *context)
{
    struct part_reader *created = alloc_zeroed(sizeof(*created));
    created->name = alloc_string(name);
    created->read = read;
    created->context = context;
    created->stream.label = *label;
    find_key(reader, created->key);
    return created;
}

struct error *part_damaged(const struct part_reader *reader, const char *problem)
{
    return error_new(ERROR_FAILED, "%s is damaged: %s; make it again", reader->name, problem);
}

static struct error *begin_reading(struct part_reader *reader)
{
    uint8_t header[STREAM_HEADER_SIZE];
    struct error *error = reader->read(reader->context, header, sizeof(header));
    if (!error) {
        crypto_secretstream_xchacha20poly1305_init_pull(&reader->stream.state, header, reader->key);
        reader->has_begun = true;
    }
    return error;
}

static struct error *read_sealed(struct part_reader *reader, uint32_t *size)
{
    struct error *error = reader->has_begun ? NULL : begin_reading(reader);
    if (!error) {
        error = reader->read(reader->context, size, sizeof(*size));
    }
    if (!error && *size > sizeof(reader->stream.sealed)) {
        error = part_damaged(reader, "a block has an impossible size");
    }
    return error ? error : reader->read(reader->context, reader->stream.sealed, *size);
}

struct error *part_read_block(struct part_reader *reader, struct cursor *block, bool *is_last)
{
    struct stream *stream = &reader->stream;
    uint32_t sealed_size = 0;
    struct error *error = read_sealed(reader, &sealed_size);
    if (error) {
        return error;
    }
    uint8_t tag;
    if (crypto_secretstream_xchacha20poly1305_pull(
            &stream->state, stream->packed, NULL, &tag, stream->sealed, sealed_size,
            (const uint8_t *)&stream->label, sizeof(stream->label)) != 0) {
        return part_damaged(reader, "a block fails its check");
    }
    size_t size = ZSTD_decompress(reader->block, sizeof(reader->block), stream->packed,
                                  sealed_size - STREAM_OVERHEAD);
    if (ZSTD_isError(size)) {
        return part_damaged(reader, "a block cannot be decompressed");
    }
    *block = cursor_over(reader->block, size);
    *is_last = tag == TAG_LAST;
    return NULL;
}

void part_reader_close(struct part_reader *reader)
{
    if (reader) {
        free(reader->name);
        free(reader);
    }
}
