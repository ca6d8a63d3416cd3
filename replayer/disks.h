/*
 * The disks of a replay: overlays on what they held at a checkpoint, which at first is the
 * recording's images. A request waits in a queue until the log says how it ended, and is carried
 * out then.
 */
#pragma once

#include "base/cursor.h"
#include "machine/machine.h"
#include "replayer/disk_history.h"

struct pending_request;

/* A zeroed struct may be closed. */
struct replay_disks {
    struct stored_disk *stored; /* borrowed from the reader */
    struct disk_history history;
    struct overlay *overlays[RECORDING_MAX_DISKS];
    struct pending_request *oldest;
    struct pending_request *newest;
    struct buffer read_data;
};

struct error *replay_disks_open(struct replay_disks *disks, struct recording *recording) MUST_CHECK;
void replay_disks_close(struct replay_disks *disks);

void replay_disks_submit(struct replay_disks *disks, const struct disk_request *request);

static inline bool replay_disks_are_busy(const struct replay_disks *disks)
{
    return disks->oldest != NULL;
}

/* An array for the caller to free, the oldest first. The data of writes stays in the queue. */
struct disk_request *replay_disks_list(const struct replay_disks *disks, size_t *count);

/* Carries out the oldest request. The data of a read is valid until the next call. */
struct error *replay_disks_complete(struct replay_disks *disks, const uint8_t **data) MUST_CHECK;

/* Drops the oldest request, after applying at most `written` bytes if it is a write. */
struct error *replay_disks_cut_short(struct replay_disks *disks, size_t written) MUST_CHECK;

struct error *replay_disks_digest(struct replay_disks *disks, size_t disk,
                                  uint8_t digest[DISK_DIGEST_SIZE]) MUST_CHECK;

/* For checkpoints. Restoring also empties the overlays, and reads `saved` to its end. */
void replay_disks_save_requests(const struct replay_disks *disks, struct buffer *saved);
void replay_disks_restore_requests(struct replay_disks *disks, struct cursor *saved);
