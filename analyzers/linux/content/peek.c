#include "analyzers/linux/content/peek.h"

#include "base/alloc.h"
#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

/* More inodes or dentries than a guest's memory is likely to hold, and about a second's work. */
#define MAX_STEPS (8 * MIB)

/* Each member's name, and its other name where kernels differ. */
static const char *const part_names[PART_COUNT][2] = {
    [PART_TASK_FS] = {"task_struct.fs"},
    [PART_FS_ROOT_MOUNT] = {"fs_struct.root.mnt"},
    [PART_FS_ROOT_DENTRY] = {"fs_struct.root.dentry"},
    [PART_FS_WORKING_MOUNT] = {"fs_struct.pwd.mnt"},
    [PART_FS_WORKING_DENTRY] = {"fs_struct.pwd.dentry"},
    [PART_MOUNT_PUBLIC] = {"mount.mnt"},
    [PART_MOUNT_ROOT] = {"mount.mnt.mnt_root"},
    [PART_MOUNT_PARENT] = {"mount.mnt_parent"},
    [PART_MOUNT_POINT] = {"mount.mnt_mountpoint"},
    [PART_MOUNT_CHILDREN] = {"mount.mnt_mounts"},
    [PART_MOUNT_SIBLING] = {"mount.mnt_child"},
    [PART_DENTRY_PARENT] = {"dentry.d_parent"},
    [PART_DENTRY_CHILDREN] = {"dentry.d_children", "dentry.d_subdirs"},
    [PART_DENTRY_SIBLING] = {"dentry.d_sib", "dentry.d_child"},
    [PART_DENTRY_HASHED] = {"dentry.d_hash.pprev"},
    [PART_DENTRY_NAME] = {"dentry.d_name.name"},
    [PART_DENTRY_NAME_LENGTH] = {"dentry.d_name.len"},
    [PART_DENTRY_INODE] = {"dentry.d_inode"},

    [PART_FILE_INODE] = {"file.f_inode"},
    [PART_INODE_MODE] = {"inode.i_mode"},
    [PART_INODE_NUMBER] = {"inode.i_ino"},
    [PART_INODE_SIZE] = {"inode.i_size"},
    [PART_INODE_SUPER] = {"inode.i_sb"},
    [PART_INODE_SIBLING] = {"inode.i_sb_list"},
    [PART_INODE_MAPPING] = {"inode.i_mapping"},
    [PART_INODE_LINK_TARGET] = {"inode.i_link"},
    [PART_SUPER_MAGIC] = {"super_block.s_magic"},
    [PART_SUPER_INODES] = {"super_block.s_inodes"},
    [PART_SUPER_DEVICE] = {"super_block.s_bdev"},

    [PART_MAPPING_PAGES] = {"address_space.i_pages.xa_head"},
    [PART_MAPPING_OPERATIONS] = {"address_space.a_ops"},
    [PART_NODE_SHIFT] = {"xa_node.shift"},
    [PART_NODE_ENTRIES] = {"xa_node.slots"},
    [PART_PAGE_FLAGS] = {"page.flags"},
    [PART_PAGE_MAPPING] = {"page.mapping"},
    [PART_PAGE_INDEX] = {"page.index", "folio.index"},
    [PART_PAGE_PRIVATE] = {"page.private"},
    [PART_BUFFER_STATE] = {"buffer_head.b_state"},
    [PART_BUFFER_NEXT] = {"buffer_head.b_this_page"},
    [PART_BUFFER_SIZE] = {"buffer_head.b_size"},

    [PART_BDEV_START] = {"block_device.bd_start_sect"},
    [PART_BDEV_DISK] = {"block_device.bd_disk"},
    [PART_BDEV_PARENT] = {"block_device.bd_device.parent"},
    [PART_DISK_WHOLE] = {"gendisk.part0"},
    [PART_DEVICE_PARENT] = {"device.parent"},
    [PART_DEVICE_NAME] = {"device.kobj.name"},
    [PART_BDEV_INODE_DEVICE] = {"bdev_inode.bdev"},
    [PART_BDEV_INODE_MAPPING] = {"bdev_inode.vfs_inode.i_mapping"},

    [PART_EXT4_INODE] = {"ext4_inode_info.vfs_inode"},
    [PART_EXT4_BLOCKS] = {"ext4_inode_info.i_data"},
    [PART_EXT4_FLAGS] = {"ext4_inode_info.i_flags"},
    [PART_EXT4_BLOCKS_LOCK] = {"ext4_inode_info.i_data_sem.count"},
};

static struct error *undescribed(const char *name)
{
    return error_new(ERROR_FAILED, "the kernel's BTF does not describe %s", name);
}

static struct error *probe_members(struct content *content, const struct types *types)
{
    content->has_ext4_types = true;
    for (size_t part = 0; part < PART_COUNT; part++) {
        const char *const *names = part_names[part];
        if (types_find_member(types, names[0], &content->layout[part]) ||
            (names[1] && types_find_member(types, names[1], &content->layout[part]))) {
            continue;
        }
        if (part < PART_FIRST_OPTIONAL) {
            return undescribed(names[0]);
        }
        content->has_ext4_types = false;
    }
    return frames_probe(content->kernel, &content->frames);
}

static struct error *probe_bits(struct content *content, const struct types *types)
{
    const struct {
        const char *enumeration;
        const char *name;
        uint32_t *bit;
    } bits[] = {
        {"pageflags", "PG_uptodate", &content->page_is_current},
        {"pageflags", "PG_locked", &content->page_is_locked},
        {"pageflags", "PG_dirty", &content->page_is_dirty},
        {"pageflags", "PG_private", &content->page_has_private},
        {"bh_state_bits", "BH_Uptodate", &content->buffer_is_current},
    };
    for (size_t i = 0; i < ARRAY_SIZE(bits); i++) {
        if (!types_find_enumerator(types, bits[i].enumeration, bits[i].name, bits[i].bit) ||
            *bits[i].bit >= 64) {
            return undescribed(bits[i].name);
        }
    }
    return NULL;
}

struct error *content_open(const struct kernel *kernel, struct content **content)
{
    struct content probed = {
        .kernel = kernel,
        .no_operations = kernel_symbol(kernel, "empty_aops"),
    };
    struct error *error = probe_members(&probed, kernel_types(kernel));
    if (!error) {
        error = probe_bits(&probed, kernel_types(kernel));
    }
    if (!error) {
        *content = alloc_copy(&probed, sizeof(probed));
    }
    return error;
}

void content_close(struct content *content)
{
    free(content);
}

void peek_fail(struct peek *peek, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = alloc_vformat(format, arguments);
    va_end(arguments);
    peek->error = error_first(peek->error, error_new(ERROR_FAILED, "%s", message));
    free(message);
}

void peek_fail_damaged(struct peek *peek)
{
    peek_fail(peek, "the kernel's record of it is damaged, or is being changed at this position");
}

void peek_fail_changing(struct peek *peek)
{
    peek_fail(peek, "the kernel is rearranging it at this position; try a later one");
}

bool peek_step(struct peek *peek, uint64_t count)
{
    peek->steps += count;
    if (peek->steps > MAX_STEPS) {
        peek_fail(peek, "the structures that lead to it are too large, or have no end");
    }
    return !peek->error;
}

void peek_read(struct peek *peek, gva_t address, void *data, size_t size)
{
    if (peek->error || !kernel_try_read(peek->content->kernel, address, data, size)) {
        memset(data, 0, size);
        peek_fail_damaged(peek);
    }
}

gva_t peek_pointer(struct peek *peek, gva_t address)
{
    gva_t pointer;
    peek_read(peek, address, &pointer, sizeof(pointer));
    return pointer;
}

uint64_t peek_get(struct peek *peek, gva_t structure, enum part part)
{
    uint64_t value = 0;
    peek_read(peek, peek_member(peek, structure, part), &value,
              min_u64(peek->content->layout[part].size, sizeof(value)));
    return value;
}

gva_t peek_member(const struct peek *peek, gva_t structure, enum part part)
{
    return structure + peek->content->layout[part].offset;
}

gva_t peek_container(const struct peek *peek, gva_t member, enum part part)
{
    return member - peek->content->layout[part].offset;
}

struct peek_list peek_list(const struct peek *peek, gva_t owner, enum part head, enum part link)
{
    gva_t start = peek_member(peek, owner, head);
    return (struct peek_list){.head = start, .link = start, .link_part = link};
}

/* Both kinds of list begin each link with a pointer to the next. */
gva_t peek_next(struct peek *peek, struct peek_list *list)
{
    list->link = peek_pointer(peek, list->link);
    if (!list->link || list->link == list->head || !peek_step(peek, 1)) {
        return 0;
    }
    return peek_container(peek, list->link, list->link_part);
}
