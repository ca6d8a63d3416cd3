/*
 * Reading a recording from front to back. Everything that this module hands out has passed its
 * hash and is well formed and in order; whether it is true, only a replay can tell. Errors have the
 * kinds that chunk.h describes. One thread uses a reader.
 */
#pragma once

#include "proto/batch.h"
#include "proto/stored_disk.h"

#define RECORDING_MAX_DISKS 16
#define RECORDING_MAC_SIZE 6

struct reader;

/* What has been read so far. The reader owns all of it. */
struct recording {
    Recount__Config *config;
    struct buffer kernel;
    struct buffer initrd;
    struct stored_disk disks[RECORDING_MAX_DISKS];
    Recount__Start *start;
    uint64_t start_time;  /* nanoseconds since 1970 */
    uint64_t image_bytes; /* of the file, up to the log */
    uint64_t log_bytes;
    struct mark last_mark;
    Recount__End *end; /* NULL until it is reached */
};

/* Reads and checks everything up to the first event. Disk content stays in the file. */
struct error *reader_open(const char *path, struct reader **reader) MUST_CHECK;
void reader_close(struct reader *reader);

struct recording *reader_recording(struct reader *reader);

/* Gives the next batch, valid until the next call, or NULL at the end of a complete recording. */
struct error *reader_next(struct reader *reader, const struct batch **batch) MUST_CHECK;

/* A place in the log: after the batch that was given last, or before the first. */
struct reader_place {
    uint64_t offset;
    uint8_t link[LINK_SIZE];
};

struct reader_place reader_place(const struct reader *reader);

/* Goes to a place that a reader of the same recording was at, and gives its batch, if any. */
struct error *reader_return(struct reader *reader, const struct reader_place *place,
                            const struct batch **batch) MUST_CHECK;

/*
 * Checks the hashes of the rest of the file without moving, and gives the last that is right. That
 * link identifies all that can be replayed. Returns the kind of error that reading past it gives.
 */
enum error_kind reader_survey(struct reader *reader, uint8_t link[LINK_SIZE]);

/* After a survey: the branch count of the last mark, or 0 if there is none. */
uint64_t reader_final_branches(struct reader *reader);

/* For copying chunks: the file, which may be read anywhere, and the last chunk in sequence. */
struct chunk_reader *reader_chunks(struct reader *reader);
struct chunk reader_last_chunk(const struct reader *reader);

/* "power-off", "reset", "escape-key", "signal" or "console-closed". NULL if it is none. */
const char *end_reason_name(Recount__EndReason reason);
