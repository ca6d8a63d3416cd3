/* A mounted ext2, ext3 or ext4 file system, read with libext2fs. Private to this folder. */
#pragma once

#include "analyzers/linux/content/page_cache.h"

struct ext4;

/* Returns NULL if the peek fails. The result borrows the peek, and reports failures to it. */
struct ext4 *ext4_open(struct peek *peek, gva_t super);
void ext4_close(struct ext4 *ext4);

/* Returns the inode number that a directory has for a name, or 0. */
uint64_t ext4_look_up(struct ext4 *ext4, uint64_t directory, const char *name, size_t length);

/* Returns false to stop. The name is not terminated. */
typedef bool ext4_entry_fn(void *context, const char *name, size_t length, uint64_t number);

/* Visits a directory's entries, apart from "." and "..". */
void ext4_read_directory(struct ext4 *ext4, uint64_t directory, ext4_entry_fn *visit,
                         void *context);

uint32_t ext4_generation(struct ext4 *ext4, uint64_t number);

/* An inode as the file system stores it. */
struct content_file ext4_describe(struct ext4 *ext4, uint64_t number);

/* Fills the sectors that a page of a regular file or a symbolic link lacks. */
void ext4_complete_page(struct ext4 *ext4, const struct content_file *file, uint64_t index,
                        struct cached_page *page);
