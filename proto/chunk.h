/*
 * The container: a preamble, then chunks, each one compressed message with a hash that links it to
 * everything before. This module tells a cut file (ERROR_TRUNCATED) from an altered one
 * (ERROR_DAMAGED) and from a foreign or newer one (ERROR_FAILED). It knows nothing of the order of
 * chunks. One thread at a time uses a writer or a reader, except as noted.
 *
 * In a sealed file the messages are encrypted, which makes no difference to a reader with the key.
 * One without it checks the same hashes, and can decode only the outlines that some chunks have.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "proto/recording.pb-c.h"
#include "proto/seal.h"
#include "proto/source.h"

#define FORMAT_VERSION 2
#define LINK_SIZE 32
#define CHUNK_MAX_MESSAGE_SIZE (16 * MIB)

/* The kinds are the Recount__ChunkKind values. */
typedef Recount__ChunkKind chunk_kind;

/* A chunk whose hash is right. The next one starts at `end`. */
struct chunk {
    chunk_kind kind;
    uint64_t offset;
    uint64_t end;
    uint8_t link[LINK_SIZE]; /* its hash, which covers everything before it too */
};

/* Where a chunk is, and its link; or for an extent, the hash of its content. Zeroed, it is none. */
struct reference {
    uint64_t offset;
    uint8_t digest[LINK_SIZE];
};

struct reference chunk_reference(const struct chunk *chunk);
bool reference_equal(const struct reference *a, const struct reference *b);

/*
 * The only bytes that are ever rewritten: where two SEGMENT chunks are, or 0. They let a reader
 * begin without a search, and are no part of the chain, so nothing may depend on them alone.
 */
struct chunk_hint {
    uint64_t first_kept;
    uint64_t latest;
};

/* As `first_kept`: this copy still has all that its recorder dropped, so drops are disregarded. */
#define HINT_ALL_KEPT 1

struct chunk_reader;
struct chunk_writer;

/* Creates `path` for its owner alone, and fails if it exists. */
struct error *chunk_writer_create(const char *path, struct chunk_writer **writer) MUST_CHECK;

/* The same in an empty file, which it takes even if it fails. Such a writer is never discarded. */
struct error *chunk_writer_adopt(int fd, const char *name, struct chunk_writer **writer) MUST_CHECK;
void chunk_writer_close(struct chunk_writer *writer);

/* Call it before any chunk is written. It does nothing if there are no recipients. */
struct error *chunk_writer_seal(struct chunk_writer *writer,
                                const struct recipients *recipients) MUST_CHECK;

bool chunk_writer_is_sealed(const struct chunk_writer *writer);

/* Decides about writes that fail from now on. Set it before other threads use the writer. */
void chunk_writer_set_patience(struct chunk_writer *writer, struct patience patience);

/* See reserve.h. Both are for any thread, and the second is for one that holds up no other. */
void chunk_writer_keep_reserve(struct chunk_writer *writer, bool is_wanted);
void chunk_writer_await_reserve(struct chunk_writer *writer);

/* For asking the host about the file and its file system, on any thread. */
int chunk_writer_descriptor(const struct chunk_writer *writer);

/* Closes the file and removes it. */
void chunk_writer_discard(struct chunk_writer *writer);

/* After a failure the file is a valid cut recording, and must get no further chunk. */
struct error *chunk_write(struct chunk_writer *writer, chunk_kind kind,
                          const ProtobufCMessage *message) MUST_CHECK;

/* The same, with a message of the same type that a sealed file shows to readers without a key. */
struct error *chunk_write_outlined(struct chunk_writer *writer, chunk_kind kind,
                                   const ProtobufCMessage *message,
                                   const ProtobufCMessage *outline) MUST_CHECK;

/* The same for a message that is its own outline: it is authenticated, and not hidden. */
struct error *chunk_write_public(struct chunk_writer *writer, chunk_kind kind,
                                 const ProtobufCMessage *message) MUST_CHECK;

/* Makes payloads, so that several threads can prepare chunks for one writer. Zeroed, it is ready.
 */
struct chunk_encoder {
    struct ZSTD_CCtx_s *compressor;
    struct buffer message;
    struct buffer payload; /* the latest */
};

struct error *chunk_encode(struct chunk_encoder *encoder, const struct chunk_writer *writer,
                           chunk_kind kind, const ProtobufCMessage *message) MUST_CHECK;
void chunk_encoder_free(struct chunk_encoder *encoder);

/* As chunk_write(), for a payload: an encoder's, or that of another file's chunk. */
struct error *chunk_copy(struct chunk_writer *writer, chunk_kind kind,
                         const struct buffer *payload) MUST_CHECK;

/* Makes what has been written durable. Other threads may write, or sync. A failure is final. */
struct error *chunk_writer_sync(struct chunk_writer *writer) MUST_CHECK;

/* The chunk that was written last. */
struct chunk chunk_writer_last(const struct chunk_writer *writer);

struct error *chunk_writer_set_hint(struct chunk_writer *writer, struct chunk_hint hint) MUST_CHECK;

/* Gives a range back to the file system, to read as zeros. Another thread may be writing. */
struct error *chunk_writer_punch(const struct chunk_writer *writer, uint64_t offset,
                                 uint64_t end) MUST_CHECK;

/* Writes zeros over a range instead. */
struct error *chunk_writer_erase(const struct chunk_writer *writer, uint64_t offset,
                                 uint64_t end) MUST_CHECK;

/* Fails if the file system cannot punch holes. */
struct error *chunk_writer_check_punching(const struct chunk_writer *writer) MUST_CHECK;

/* A reader of what has been written, for any one thread. Close it before the writer. */
struct chunk_reader *chunk_writer_read_back(const struct chunk_writer *writer);

/* Checks the preamble, and stores the offset of the first chunk. */
struct error *chunk_reader_open(const char *path, struct chunk_reader **reader,
                                uint64_t *first) MUST_CHECK;

/* The same for any source. The reader takes it, even if this fails. */
struct error *chunk_reader_open_source(struct source *source, struct chunk_reader **reader,
                                       uint64_t *first) MUST_CHECK;
void chunk_reader_close(struct chunk_reader *reader);

/*
 * Call it before any chunk is read. If the file is sealed, it moves `*first` past the seal, and
 * opens that with one of `keys`. If those are NULL, the reader sees only outlines.
 */
struct error *chunk_read_seal(struct chunk_reader *reader, const struct keyring *keys,
                              uint64_t *first) MUST_CHECK;

/* NULL unless that found one. */
const struct seal *chunk_reader_seal(const struct chunk_reader *reader);

/* Whether the file is locked, as it is from before its first byte until its writer has gone. */
bool chunk_reader_has_writer(const struct chunk_reader *reader);

struct source *chunk_reader_source(const struct chunk_reader *reader);
const char *chunk_reader_path(const struct chunk_reader *reader);
uint32_t chunk_reader_version(const struct chunk_reader *reader);

/* The offset of the first chunk. */
uint64_t chunk_reader_first(const struct chunk_reader *reader);

/* The same, unless that is a seal which has been read: then of the next. */
uint64_t chunk_reader_past_seal(const struct chunk_reader *reader);

/* As it is now. Version 1 has none, and gives zeros. */
struct error *chunk_read_hint(const struct chunk_reader *reader,
                              struct chunk_hint *hint) MUST_CHECK;

/* The size of the file now, or 0 if the host cannot tell. */
uint64_t chunk_reader_size(const struct chunk_reader *reader);

/* Reads the chunk at `offset`, and checks it against the hash that precedes it. */
struct error *chunk_read(struct chunk_reader *reader, uint64_t offset,
                         struct chunk *chunk) MUST_CHECK;

/* The same for an extent or a node of an index, whose neighbours may have been dropped. */
struct error *chunk_read_alone(struct chunk_reader *reader, uint64_t offset,
                               struct chunk *chunk) MUST_CHECK;

/* The same without checking its hash, for a caller that checks what it decodes against another. */
struct error *chunk_read_unhashed(struct chunk_reader *reader, uint64_t offset) MUST_CHECK;

/* Reads and checks a header alone. It gives no link, and there is nothing to decode. */
struct error *chunk_peek(struct chunk_reader *reader, uint64_t offset,
                         struct chunk *chunk) MUST_CHECK;

/* Decodes the chunk that was read last. Release the result with chunk_free_message(). */
struct error *chunk_decode(struct chunk_reader *reader, ProtobufCMessage **message) MUST_CHECK;
void chunk_free_message(void *message);

/* The compressed message of the chunk that was read last, decrypted. Valid until the next read. */
const struct buffer *chunk_payload(const struct chunk_reader *reader);

/* Fails unless the file ends with the chunk that was read last. */
struct error *chunk_expect_end(struct chunk_reader *reader) MUST_CHECK;

/* Whether a chunk of that kind begins at `offset`, as far as its first byte tells. */
bool chunk_may_be(const struct chunk_reader *reader, uint64_t offset, chunk_kind kind);

/* Moves `*offset` to the first byte that is not zero, or else to `end` if that is further. */
struct error *chunk_skip_zeros(const struct chunk_reader *reader, uint64_t *offset,
                               uint64_t end) MUST_CHECK;

/* Adds the number of bytes from `offset` up to `end` that are not zero. */
struct error *chunk_count_nonzero(const struct chunk_reader *reader, uint64_t offset, uint64_t end,
                                  uint64_t *count) MUST_CHECK;

/* Errors about the chunk that was read last: it is malformed, or uses something unknown. */
struct error *chunk_damaged(const struct chunk_reader *reader, const char *problem) RETURNS_ERROR;
/* Damage, if it has more than `limit` of `things`, such as "disks". */
struct error *chunk_check_limit(const struct chunk_reader *reader, uint64_t count, uint64_t limit,
                                const char *things) MUST_CHECK;
struct error *chunk_too_new(const struct chunk_reader *reader, const char *thing) RETURNS_ERROR;
