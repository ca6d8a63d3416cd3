/* Inodes of any type, and their data. Private to this folder. */
#pragma once

#include "analyzers/linux/content/peek.h"

enum backing {
    BACKING_MEMORY,  /* the caches are all there is */
    BACKING_EXT4,    /* what the caches lack can be read from the disk */
    BACKING_DISK,    /* what the caches hold is current, and the rest cannot be read */
    BACKING_UNKNOWN, /* even a cached page may not be what the guest would read */
};

enum backing inode_backing(struct peek *peek, gva_t super);

/* Fails because the file system's own storage would have to be read. */
void inode_fail_unreadable(struct peek *peek, gva_t super);

struct content_file inode_describe(struct peek *peek, gva_t inode);

/* Prefers the kernel's copy of a stored inode, which can be there with none of its names. */
struct content_file inode_prefer_cached(struct peek *peek, struct content_file stored);

/* Fails unless the file is a regular one. */
void inode_check_regular(struct peek *peek, const struct content_file *file);

/* The range lies within the file. */
void inode_read(struct peek *peek, const struct content_file *file, uint64_t offset, void *data,
                size_t size);
