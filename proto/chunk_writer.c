#include "base/alloc.h"
#include "base/file.h"
#include "proto/framing.h"
#include "proto/reserve.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <zstd.h>

/* Extents are many, and the guest may wait for one. Events are few, and have a thread of their own.
 */
#define IMAGE_LEVEL 1
#define EVENTS_LEVEL 3

/* File systems free whole blocks only, and this is the usual one. */
#define BLOCK_SIZE (4 * KIB)

struct chunk_writer {
    char *path;
    int fd;
    _Atomic uint64_t size;
    struct link link;
    struct chunk last;
    struct chunk_encoder encoder;
    struct buffer chunk;
    struct seal *seal;   /* or NULL */
    struct buffer clear; /* what it authenticates of `chunk` */
    struct patience patience;
    struct reserve reserve;
    pthread_mutex_t sync_lock;
    int sync_failure; /* an errno value, or 0; under that lock */
};

static struct error *append(struct chunk_writer *writer, const void *data, size_t size)
{
    struct error *error =
        file_write_patiently(writer->fd, writer->path, writer->size, data, size, &writer->patience);
    writer->size += size;
    return error;
}

/* Makes the file's name durable, where the directory lets us. */
static void sync_directory(const char *path)
{
    char *copy = alloc_string(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(copy);
}

struct error *chunk_writer_adopt(int fd, const char *name, struct chunk_writer **writer)
{
    struct error *error = framing_init();
    if (error) {
        close(fd);
        return error;
    }
    struct preamble preamble = framing_preamble(FORMAT_VERSION);
    struct chunk_writer *created = alloc_zeroed(sizeof(*created));
    created->path = alloc_string(name);
    created->fd = fd;
    created->link = preamble.link;
    reserve_init(&created->reserve, fd, created->path);
    pthread_mutex_init(&created->sync_lock, NULL);
    struct hint_block hint = framing_hint_block((struct chunk_hint){0});
    buffer_append(&created->chunk, &preamble, sizeof(preamble));
    buffer_append(&created->chunk, &hint, sizeof(hint));
    error = append(created, created->chunk.data, created->chunk.size);
    if (error) {
        chunk_writer_close(created);
        return error;
    }
    *writer = created;
    return NULL;
}

struct error *chunk_writer_create(const char *path, struct chunk_writer **writer)
{
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) {
        return errno == EEXIST
                   ? error_new(ERROR_FAILED, "%s already exists; choose another output", path)
                   : error_from_errno(errno, "cannot create %s", path);
    }
    /* For followers. Where locks do not work, the recording is as good without. */
    flock(fd, LOCK_EX | LOCK_NB);
    sync_directory(path);
    struct error *error = chunk_writer_adopt(fd, path, writer);
    if (error) {
        unlink(path);
    }
    return error;
}

void chunk_writer_close(struct chunk_writer *writer)
{
    if (writer) {
        reserve_release(&writer->reserve);
        close(writer->fd);
        chunk_encoder_free(&writer->encoder);
        buffer_free(&writer->chunk);
        buffer_free(&writer->clear);
        seal_free(writer->seal);
        free(writer->path);
        free(writer);
    }
}

void chunk_writer_set_patience(struct chunk_writer *writer, struct patience patience)
{
    writer->patience = patience;
}

void chunk_writer_keep_reserve(struct chunk_writer *writer, bool is_wanted)
{
    writer->reserve.is_wanted = is_wanted;
}

void chunk_writer_await_reserve(struct chunk_writer *writer)
{
    reserve_renew(&writer->reserve, writer->size, &writer->patience);
}

int chunk_writer_descriptor(const struct chunk_writer *writer)
{
    return writer->fd;
}

void chunk_writer_discard(struct chunk_writer *writer)
{
    unlink(writer->path);
    chunk_writer_close(writer);
}

struct error *chunk_encode(struct chunk_encoder *encoder, const struct chunk_writer *writer,
                           chunk_kind kind, const ProtobufCMessage *message)
{
    size_t message_size = protobuf_c_message_get_packed_size(message);
    if (message_size > CHUNK_MAX_MESSAGE_SIZE) {
        return error_from_errno(EMSGSIZE, "cannot write %s", writer->path);
    }
    if (!encoder->compressor) {
        encoder->compressor = ZSTD_createCCtx();
    }
    if (!encoder->compressor) {
        return error_from_errno(ENOMEM, "cannot write %s", writer->path);
    }
    encoder->message.size = 0;
    protobuf_c_message_pack(message, buffer_extend(&encoder->message, message_size));

    size_t room = ZSTD_compressBound(message_size);
    int level = kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS ? EVENTS_LEVEL : IMAGE_LEVEL;
    encoder->payload.size = 0;
    size_t size = ZSTD_compressCCtx(encoder->compressor, buffer_extend(&encoder->payload, room),
                                    room, encoder->message.data, message_size, level);
    if (ZSTD_isError(size)) {
        return error_new(ERROR_FAILED, "cannot compress %s: %s", writer->path,
                         ZSTD_getErrorName(size));
    }
    encoder->payload.size = size;
    return NULL;
}

void chunk_encoder_free(struct chunk_encoder *encoder)
{
    ZSTD_freeCCtx(encoder->compressor);
    buffer_free(&encoder->message);
    buffer_free(&encoder->payload);
}

static void append_sealed(struct chunk_writer *writer, chunk_kind kind,
                          const struct buffer *outline, const struct buffer *payload)
{
    struct buffer *chunk = &writer->chunk;
    buffer_append(chunk, &(struct sealed_lead){outline->size}, sizeof(struct sealed_lead));
    buffer_append(chunk, outline->data, outline->size);
    size_t start = chunk->size;
    buffer_append(chunk, payload->data, payload->size);
    buffer_extend(chunk, SEAL_TAG_SIZE);
    framing_authenticated(&writer->clear, &writer->link, kind, outline->data, outline->size);
    seal_lock(writer->seal, (struct seal_context){kind, writer->size, &writer->clear},
              chunk->data + start, payload->size);
}

static struct error *put_chunk(struct chunk_writer *writer, chunk_kind kind,
                               const struct buffer *outline, const struct buffer *payload)
{
    struct chunk_header header = {.kind = kind};
    header.encoding =
        writer->seal ? framing_sealed_encoding(kind) : framing_encoding(FORMAT_VERSION, kind);
    struct buffer *chunk = &writer->chunk;
    chunk->size = 0;
    buffer_extend(chunk, sizeof(header));
    buffer_append(chunk, &writer->link, framing_is_alone(header.encoding) ? LINK_SIZE : 0);
    if (framing_is_sealed(header.encoding)) {
        append_sealed(writer, kind, outline, payload);
    } else {
        buffer_append(chunk, payload->data, payload->size);
    }
    header.size = chunk->size - sizeof(header);
    header.check = framing_header_check(&writer->link, &header);
    memcpy(chunk->data, &header, sizeof(header));
    writer->link = framing_link(&writer->link, &header, chunk->data + sizeof(header));
    buffer_append(chunk, &writer->link, LINK_SIZE);
    writer->last = (struct chunk){kind, writer->size, .end = writer->size + chunk->size};
    memcpy(writer->last.link, &writer->link, LINK_SIZE);
    return append(writer, chunk->data, chunk->size);
}

struct error *chunk_copy(struct chunk_writer *writer, chunk_kind kind, const struct buffer *payload)
{
    return put_chunk(writer, kind, &(struct buffer){0}, payload);
}

struct error *chunk_write(struct chunk_writer *writer, chunk_kind kind,
                          const ProtobufCMessage *message)
{
    struct error *error = chunk_encode(&writer->encoder, writer, kind, message);
    return error ? error : chunk_copy(writer, kind, &writer->encoder.payload);
}

struct error *chunk_write_outlined(struct chunk_writer *writer, chunk_kind kind,
                                   const ProtobufCMessage *message, const ProtobufCMessage *outline)
{
    if (!writer->seal) {
        return chunk_write(writer, kind, message);
    }
    struct chunk_encoder *encoder = &writer->encoder;
    struct buffer shown = {0};
    struct error *error = chunk_encode(encoder, writer, kind, outline);
    if (!error) {
        buffer_append(&shown, encoder->payload.data, encoder->payload.size);
        error = chunk_encode(encoder, writer, kind, message);
    }
    if (!error) {
        error = put_chunk(writer, kind, &shown, &encoder->payload);
    }
    buffer_free(&shown);
    return error;
}

struct error *chunk_write_public(struct chunk_writer *writer, chunk_kind kind,
                                 const ProtobufCMessage *message)
{
    if (!writer->seal) {
        return chunk_write(writer, kind, message);
    }
    struct error *error = chunk_encode(&writer->encoder, writer, kind, message);
    return error ? error : put_chunk(writer, kind, &writer->encoder.payload, &(struct buffer){0});
}

struct error *chunk_writer_seal(struct chunk_writer *writer, const struct recipients *recipients)
{
    assert(!writer->last.end);
    struct seal *seal = NULL;
    struct error *error = recipients->count ? seal_create(recipients, &seal) : NULL;
    if (seal) {
        Recount__Seal message = seal_message(seal);
        error = chunk_write(writer, RECOUNT__CHUNK_KIND__CHUNK_SEAL, &message.base);
        writer->seal = seal;
    }
    return error;
}

bool chunk_writer_is_sealed(const struct chunk_writer *writer)
{
    return writer->seal;
}

struct error *chunk_writer_sync(struct chunk_writer *writer)
{
    /*
     * The kernel tells only one caller of a failure, and may have discarded the data. So callers
     * take turns: another would be told of success before the first had noted it.
     */
    pthread_mutex_lock(&writer->sync_lock);
    if (fdatasync(writer->fd) != 0) {
        writer->sync_failure = errno;
    }
    int failure = writer->sync_failure;
    pthread_mutex_unlock(&writer->sync_lock);
    return failure ? error_from_errno(failure, "cannot write %s", writer->path) : NULL;
}

struct chunk chunk_writer_last(const struct chunk_writer *writer)
{
    return writer->last;
}

struct error *chunk_writer_set_hint(struct chunk_writer *writer, struct chunk_hint hint)
{
    struct hint_block block = framing_hint_block(hint);
    /* Even this needs room where the file system copies on write. */
    return file_write_patiently(writer->fd, writer->path, sizeof(struct preamble), &block,
                                sizeof(block), &writer->patience);
}

/* Whether a range of less than a block lies in the file, and has been punched or is as good. */
static bool is_blank(const struct chunk_writer *writer, uint64_t offset, uint64_t end)
{
    static const uint8_t zeros[BLOCK_SIZE];
    uint8_t bytes[BLOCK_SIZE];
    size_t size = end - offset;
    return pread(writer->fd, bytes, size, (off_t)offset) == (ssize_t)size &&
           memcmp(bytes, zeros, size) == 0;
}

struct error *chunk_writer_punch(const struct chunk_writer *writer, uint64_t offset, uint64_t end)
{
    /* A block whose parts were punched one by one would otherwise never be freed. */
    uint64_t block_start = offset - offset % BLOCK_SIZE;
    uint64_t block_end = align_up(end, BLOCK_SIZE);
    offset = is_blank(writer, block_start, offset) ? block_start : offset;
    end = is_blank(writer, end, block_end) ? block_end : end;
    if (TEMP_FAILURE_RETRY(fallocate(writer->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     (off_t)offset, (off_t)(end - offset))) != 0) {
        return error_from_errno(errno, "cannot punch a hole in %s", writer->path);
    }
    return NULL;
}

struct error *chunk_writer_erase(const struct chunk_writer *writer, uint64_t offset, uint64_t end)
{
    static const uint8_t zeros[16 * BLOCK_SIZE];
    struct error *error = NULL;
    for (; offset < end && !error; offset += sizeof(zeros)) {
        error = file_write_patiently(writer->fd, writer->path, offset, zeros,
                                     min_u64(end - offset, sizeof(zeros)), &writer->patience);
    }
    return error;
}

struct error *chunk_writer_check_punching(const struct chunk_writer *writer)
{
    uint64_t beyond = align_up(writer->size, BLOCK_SIZE);
    return chunk_writer_punch(writer, beyond, beyond + BLOCK_SIZE);
}

struct chunk_reader *chunk_writer_read_back(const struct chunk_writer *writer)
{
    return framing_borrow_file(writer->fd, writer->path, writer->seal);
}
