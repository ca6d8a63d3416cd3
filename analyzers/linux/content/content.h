/*
 * The content of the guest's files, as the guest would read it at the replay's current position:
 * from the page cache, and what is not there from an ext2, ext3 or ext4 disk.
 *
 * What cannot be read is an error that says why. Messages do not name the file, and hold no text
 * of the guest's. Nothing is reported to the kernel's owner as damage.
 */
#pragma once

#include "analyzers/linux/kernel.h"

/* Knows one kernel's structures, and keeps nothing that depends on the position. */
struct content;

/*
 * A regular file. A plain value that needs no closing, and is good only at the position where it
 * was found: whoever lets the replay move must find the file again, or have read it.
 */
struct content_file {
    uint64_t size;
    uint64_t number; /* of the inode */
    uint32_t mode;
    gva_t super;
    gva_t inode; /* 0 if only the disk has it */
};

/* Borrows the kernel. Fails, naming the member, if its BTF lacks one. */
struct error *content_open(const struct kernel *kernel, struct content **content) MUST_CHECK;
void content_close(struct content *content);

/* These find a file by the kernel's struct inode or struct file, even if it has been deleted. */
struct error *content_find_inode(const struct content *content, gva_t inode,
                                 struct content_file *file) MUST_CHECK;
struct error *content_find_open_file(const struct content *content, gva_t open_file,
                                     struct content_file *file) MUST_CHECK;

/*
 * Finds `path` from the root and working directory of `task`, through its mounts and symbolic
 * links, whatever the permissions. If the path leads nowhere, that is no error: `*exists` is false.
 */
struct error *content_find_path(const struct content *content, gva_t task, const char *path,
                                struct content_file *file, bool *exists) MUST_CHECK;

/* A regular file, or a symbolic link if it has a `target`. */
struct stored_entry {
    const char *path; /* from the file system's root, with a first slash */
    const char *target;
    uint64_t number;
    uint32_t generation;
};

typedef void stored_entry_fn(void *context, const struct stored_entry *entry);

/* Visits all that the mounted ext2, ext3 or ext4 file system `super` has, cached or not. */
struct error *content_list(const struct content *content, gva_t super, stored_entry_fn *visit,
                           void *context) MUST_CHECK;

/* Reads exactly `size` bytes, which must lie within the file. Holes are zeros. */
struct error *content_read(const struct content *content, const struct content_file *file,
                           uint64_t offset, void *data, size_t size) MUST_CHECK;
