#include "analyzers/linux/content/inode.h"

#include "analyzers/linux/content/ext4.h"
#include "analyzers/linux/vfs.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>

enum backing inode_backing(struct peek *peek, gva_t super)
{
    uint32_t magic = peek_get(peek, super, PART_SUPER_MAGIC);
    switch (magic) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return BACKING_MEMORY;
    case EXT4_SUPER_MAGIC:
        return BACKING_EXT4;
    default:
        return vfs_storage_of(magic) == STORAGE_DISK ? BACKING_DISK : BACKING_UNKNOWN;
    }
}

void inode_fail_unreadable(struct peek *peek, gva_t super)
{
    peek_fail(peek,
              "it is not all in memory, and its file system (type %#" PRIx64 ") is not ext2, "
              "ext3 or ext4",
              peek_get(peek, super, PART_SUPER_MAGIC));
}

struct content_file inode_describe(struct peek *peek, gva_t inode)
{
    return (struct content_file){
        .size = peek_get(peek, inode, PART_INODE_SIZE),
        .number = peek_get(peek, inode, PART_INODE_NUMBER),
        .mode = peek_get(peek, inode, PART_INODE_MODE),
        .super = peek_get(peek, inode, PART_INODE_SUPER),
        .inode = inode,
    };
}

/* An inode is listed before it is read from the disk, and is given its operations after. */
static bool is_filled_in(struct peek *peek, gva_t inode)
{
    gva_t mapping = peek_get(peek, inode, PART_INODE_MAPPING);
    return peek_get(peek, mapping, PART_MAPPING_OPERATIONS) != peek->content->no_operations;
}

struct content_file inode_prefer_cached(struct peek *peek, struct content_file stored)
{
    struct peek_list inodes = peek_list(peek, stored.super, PART_SUPER_INODES, PART_INODE_SIBLING);
    for (gva_t inode; (inode = peek_next(peek, &inodes));) {
        if (peek_get(peek, inode, PART_INODE_NUMBER) == stored.number &&
            is_filled_in(peek, inode)) {
            return inode_describe(peek, inode);
        }
    }
    return stored;
}

void inode_check_regular(struct peek *peek, const struct content_file *file)
{
    if (!S_ISREG(file->mode)) {
        peek_fail(peek, S_ISDIR(file->mode) ? "it is a directory" : "it is not a regular file");
    } else if (inode_backing(peek, file->super) == BACKING_UNKNOWN) {
        /* Its size means nothing either: most files in /proc claim to be empty. */
        peek_fail(peek, "only the guest can read its file system (type %#" PRIx64 ")",
                  peek_get(peek, file->super, PART_SUPER_MAGIC));
    }
}

struct reading {
    struct peek *peek;
    const struct content_file *file;
    enum backing backing;
    gva_t mapping;
    struct ext4 *ext4; /* opened for the first page that needs it */
};

/* Whether the page has every sector that the file's `remaining` bytes reach into. */
static bool is_complete(const struct cached_page *page, uint64_t remaining)
{
    uint64_t needed = align_up(min_u64(remaining, GUEST_PAGE_SIZE), SECTOR_SIZE) / SECTOR_SIZE;
    return (~page->sectors & (BIT(needed) - 1)) == 0;
}

static void read_page(struct reading *reading, uint64_t index, struct cached_page *page)
{
    struct peek *peek = reading->peek;
    *page = (struct cached_page){0};
    if (reading->mapping) {
        page_cache_read(peek, reading->mapping, index, reading->backing == BACKING_EXT4, page);
    }
    if (is_complete(page, reading->file->size - index * GUEST_PAGE_SIZE)) {
        return;
    }
    if (reading->backing == BACKING_MEMORY) {
        /* Otherwise it is a hole, or a page that was allocated and never written. */
        if (page->is_evicted) {
            peek_fail(peek, "part of it is swapped out at this position");
        } else if (page->is_being_filled) {
            peek_fail_changing(peek);
        }
    } else if (reading->backing != BACKING_EXT4) {
        inode_fail_unreadable(peek, reading->file->super);
    } else if (reading->ext4 || (reading->ext4 = ext4_open(peek, reading->file->super))) {
        ext4_complete_page(reading->ext4, reading->file, index, page);
    }
}

void inode_read(struct peek *peek, const struct content_file *file, uint64_t offset, void *data,
                size_t size)
{
    struct reading reading = {
        .peek = peek,
        .file = file,
        .backing = inode_backing(peek, file->super),
        .mapping = file->inode ? peek_get(peek, file->inode, PART_INODE_MAPPING) : 0,
    };
    for (size_t done = 0, part; done < size && !peek->error; done += part) {
        /* How much is read is the caller's choice, so each further page has a new allowance. */
        if (done > 0) {
            peek->steps = 0;
        }
        struct cached_page page;
        read_page(&reading, (offset + done) / GUEST_PAGE_SIZE, &page);
        part = min_u64(size - done, page_remaining(offset + done));
        memcpy((uint8_t *)data + done, page.data + page_offset(offset + done), part);
    }
    ext4_close(reading.ext4);
}

struct error *content_find_inode(const struct content *content, gva_t inode,
                                 struct content_file *file)
{
    struct peek peek = {.content = content};
    *file = inode_describe(&peek, inode);
    inode_check_regular(&peek, file);
    return peek.error;
}

struct error *content_find_open_file(const struct content *content, gva_t open_file,
                                     struct content_file *file)
{
    struct peek peek = {.content = content};
    gva_t inode = peek_get(&peek, open_file, PART_FILE_INODE);
    return peek.error ? peek.error : content_find_inode(content, inode, file);
}

struct error *content_read(const struct content *content, const struct content_file *file,
                           uint64_t offset, void *data, size_t size)
{
    if (offset > file->size || size > file->size - offset) {
        return error_new(ERROR_FAILED, "it has only %" PRIu64 " bytes", file->size);
    }
    struct peek peek = {.content = content};
    inode_read(&peek, file, offset, data, size);
    return peek.error;
}
