/*
 * What a replay's disks held at the checkpoint that was taken or restored last: the blocks that had
 * been written by then, over the recording's images. It lies under the overlays and is read on
 * demand, so restoring a checkpoint copies no disk block.
 */
#pragma once

#include "proto/reader.h"
#include "replayer/block_tree.h"

/* A zeroed struct, given `stored`, shows the images and tracks nothing. */
struct disk_history {
    struct stored_disk *stored;
    struct block_store *store; /* NULL without checkpoints */
    struct block_ref root;
    struct key_list written; /* since then */
    struct past_disk {
        struct disk_history *history;
        unsigned index;
    } disks[RECORDING_MAX_DISKS];
};

/* A read fails if the store turns out to be damaged. */
struct disk_source disk_history_source(struct disk_history *history, unsigned disk);

void disk_history_note_write(struct disk_history *history, unsigned disk, uint64_t offset,
                             size_t size);

/* Brings `*root`, a reference to the history's tree, up to date with the overlays. */
bool disk_history_save(struct disk_history *history, struct overlay *const *overlays, bool lasting,
                       struct block_ref *root) MUST_CHECK;

/* Declares that the disks now hold what `root` does. */
void disk_history_rebase(struct disk_history *history, const struct block_ref *root);

/* The same for a root that was saved at another time. The caller empties the overlays. */
bool disk_history_restore(struct disk_history *history, const struct block_ref *root) MUST_CHECK;

/* Copies the history's blocks into the overlays, which then need only the images under them. */
struct error *disk_history_copy_up(struct disk_history *history,
                                   struct overlay *const *overlays) MUST_CHECK;

void disk_history_free(struct disk_history *history);
