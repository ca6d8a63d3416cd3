/* Writing what a machine starts from: the kernel, the initrd and the disks. */
#pragma once

#include "proto/chunk.h"
#include "proto/disk_digest.h"

#define MAX_BOOT_IMAGE_SIZE (2 * GIB)
#define MAX_EXTENTS_PER_MAP 1024

/* `kind` is that of the kernel or of the initrd. */
struct error *images_write_boot(struct chunk_writer *writer, chunk_kind kind, const uint8_t *data,
                                size_t size) MUST_CHECK;

/* Returns the first offset from `offset` on that may hold data, or the disk's size. */
typedef uint64_t find_data_fn(void *context, uint64_t offset);

/*
 * Stores disk number `disk`, and its extents in `digest`. `find_data` gets `source`'s context.
 * Several threads read `source` at once.
 */
struct error *images_write_disk(struct chunk_writer *writer, uint32_t disk,
                                struct disk_source source, find_data_fn *find_data,
                                struct disk_digest *digest) MUST_CHECK;
