/*
 * One look at the kernel's file structures. Private to this folder.
 *
 * The first failure is kept, and every read after it gives zeros. Every loop over the guest's data
 * draws on one allowance of steps, so that nested loops are bounded as well.
 */
#pragma once

#include "analyzers/linux/content/content.h"
#include "analyzers/linux/frames.h"

enum part {
    PART_TASK_FS,
    PART_FS_ROOT_MOUNT,
    PART_FS_ROOT_DENTRY,
    PART_FS_WORKING_MOUNT,
    PART_FS_WORKING_DENTRY,
    PART_MOUNT_PUBLIC,
    PART_MOUNT_ROOT,
    PART_MOUNT_PARENT,
    PART_MOUNT_POINT,
    PART_MOUNT_CHILDREN,
    PART_MOUNT_SIBLING,
    PART_DENTRY_PARENT,
    PART_DENTRY_CHILDREN,
    PART_DENTRY_SIBLING,
    PART_DENTRY_HASHED,
    PART_DENTRY_NAME,
    PART_DENTRY_NAME_LENGTH,
    PART_DENTRY_INODE,

    PART_FILE_INODE,
    PART_INODE_MODE,
    PART_INODE_NUMBER,
    PART_INODE_SIZE,
    PART_INODE_SUPER,
    PART_INODE_SIBLING,
    PART_INODE_MAPPING,
    PART_INODE_LINK_TARGET,
    PART_SUPER_MAGIC,
    PART_SUPER_INODES,
    PART_SUPER_DEVICE,

    PART_MAPPING_PAGES,
    PART_MAPPING_OPERATIONS,
    PART_NODE_SHIFT,
    PART_NODE_ENTRIES,
    PART_PAGE_FLAGS,
    PART_PAGE_MAPPING,
    PART_PAGE_INDEX,
    PART_PAGE_PRIVATE,
    PART_BUFFER_STATE,
    PART_BUFFER_NEXT,
    PART_BUFFER_SIZE,

    PART_BDEV_START,
    PART_BDEV_DISK,
    PART_BDEV_PARENT,
    PART_DISK_WHOLE,
    PART_DEVICE_PARENT,
    PART_DEVICE_NAME,
    PART_BDEV_INODE_DEVICE,
    PART_BDEV_INODE_MAPPING,

    /* A kernel whose ext4 is a module does not describe these. */
    PART_FIRST_OPTIONAL,
    PART_EXT4_INODE = PART_FIRST_OPTIONAL,
    PART_EXT4_BLOCKS,
    PART_EXT4_FLAGS,
    PART_EXT4_BLOCKS_LOCK,

    PART_COUNT,
};

struct content {
    const struct kernel *kernel;
    struct member layout[PART_COUNT];
    bool has_ext4_types;
    struct frames frames;
    /* Bit numbers. */
    uint32_t page_is_current;
    uint32_t page_is_locked;
    uint32_t page_is_dirty;
    uint32_t page_has_private;
    uint32_t buffer_is_current;
    /* Symbols. */
    gva_t no_operations;
};

struct peek {
    const struct content *content;
    struct error *error;
    uint64_t steps;
};

void peek_fail(struct peek *peek, const char *format, ...) PRINTF_LIKE(2, 3);

/* For structures that make no sense. */
void peek_fail_damaged(struct peek *peek);

/* For data that the kernel is in the middle of moving. */
void peek_fail_changing(struct peek *peek);

/* Takes `count` steps from the allowance, and returns whether the caller may go on. */
bool peek_step(struct peek *peek, uint64_t count);

void peek_read(struct peek *peek, gva_t address, void *data, size_t size);
gva_t peek_pointer(struct peek *peek, gva_t address);

/* The value of an integer or pointer member. */
uint64_t peek_get(struct peek *peek, gva_t structure, enum part part);

/* From a structure to its member, and back. */
gva_t peek_member(const struct peek *peek, gva_t structure, enum part part);
gva_t peek_container(const struct peek *peek, gva_t member, enum part part);

/* A walk along a list_head or an hlist. */
struct peek_list {
    gva_t head;
    gva_t link;
    enum part link_part;
};

struct peek_list peek_list(const struct peek *peek, gva_t owner, enum part head, enum part link);

/* Returns the next structure on the list, or 0. */
gva_t peek_next(struct peek *peek, struct peek_list *list);
