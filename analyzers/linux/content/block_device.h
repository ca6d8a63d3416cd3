/* The disk or partition under a mounted file system. Private to this folder. */
#pragma once

#include "analyzers/linux/content/peek.h"
#include "base/overlay.h"

struct block_device {
    struct disk_source disk;
    uint64_t start; /* on the disk */
    uint64_t size;  /* from there to the disk's end */
    gva_t mapping;
};

/* Fails unless the file system lies directly on one of the machine's disks. */
void block_device_find(struct peek *peek, gva_t super, struct block_device *device);

/* For the data of files, of which the device's own cache may hold a stale copy. */
void block_device_read_stored(struct peek *peek, const struct block_device *device, uint64_t offset,
                              void *data, size_t size);

/* For metadata, which a file system changes in the device's cache and writes back later. */
void block_device_read_cached(struct peek *peek, const struct block_device *device, uint64_t offset,
                              void *data, size_t size);
