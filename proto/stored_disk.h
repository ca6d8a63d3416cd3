/* A disk's starting image, read from the recording an extent at a time through a small cache. */
#pragma once

#include "proto/chunk.h"
#include "proto/disk_digest.h"

#define STORED_DISK_CACHE_SLOTS 32

/* Zero it, and fill `chunks` and `digest`. It borrows the first and owns the second. */
struct stored_disk {
    struct chunk_reader *chunks;
    struct disk_digest digest;
    struct cached_extent {
        const struct extent *extent;
        Recount__Data *content;
    } cache[STORED_DISK_CACHE_SLOTS];
};

/* Reads check each extent against its hash, so a file that changes meanwhile is noticed. */
struct disk_source stored_disk_source(struct stored_disk *disk);

/* Checks every extent. */
struct error *stored_disk_verify(struct stored_disk *disk) MUST_CHECK;

void stored_disk_free(struct stored_disk *disk);
