/*
 * The names on a disk that the guest never looked up. Such a file exists, though nothing happened
 * to it; and such a name may be a hard link to a file that was read. A file system is listed at the
 * last chance: before it is unmounted, before a reboot, or when the replay ends.
 */
#include "analyzers/linux/activity/files.h"
#include "analyzers/linux/content/content.h"
#include "base/alloc.h"
#include "base/buffer.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>

#define VIA "disk"

struct inventory {
    struct activity *activity;
    gva_t super;
    struct vfs_identity root;
    struct vfs_device device;
    const char *mount_point; /* without a final slash */
};

static void add_file(const struct inventory *inventory, struct vfs_identity identity,
                     const char *path)
{
    struct activity *activity = inventory->activity;
    struct file *file = alloc_zeroed(sizeof(*file));
    *file = (struct file){
        .object = ++activity->last_object,
        .identity = identity,
        .facts = {.kind = OBJECT_FILE,
                  .inode = identity.number,
                  .device_major = inventory->device.major,
                  .device_minor = inventory->device.minor},
        .storage = STORAGE_DISK,
        .is_regular = true,
    };
    map_put(&activity->files, &identity, sizeof(identity), file);
    file_replace_names(activity, file, path);
    file_announce_name(activity, file, path, false);
    file_announce_earlier_names(activity, file);
    disks_add_file(activity, file, inventory->super);
    disks_after_discovery(activity, file);
    disks_remove_file(activity, file);
}

static void take_entry(void *context, const struct stored_entry *entry)
{
    const struct inventory *inventory = context;
    struct activity *activity = inventory->activity;
    struct vfs_identity identity = inventory->root;
    identity.number = entry->number;
    identity.generation = entry->generation;
    const struct file *file = map_get(&activity->files, &identity, sizeof(identity));
    char *path = alloc_format("%s%s", inventory->mount_point, entry->path);
    if (entry->target) {
        stream_emit(activity, (struct guest_event){
                                  .type = EVENT_SYMLINK, .path = path, .target = entry->target});
    } else if (!file) {
        add_file(inventory, identity, path);
    } else if (file_find_name(file, path) == file->name_count) {
        file_announce_name(activity, file, path, false);
    }
    free(path);
}

/* Hooks tell of all that changes afterwards, so once is enough for a volume in one place. */
static bool is_first_listing(const struct inventory *inventory)
{
    struct map *inventories = &inventory->activity->inventories;
    struct buffer key = {0};
    buffer_append(&key, &inventory->root, sizeof(inventory->root));
    buffer_append_format(&key, "%s", inventory->mount_point);
    bool is_first = !map_get(inventories, key.data, key.size);
    map_put(inventories, key.data, key.size, inventories);
    buffer_free(&key);
    return is_first;
}

static struct error *take_entries(struct inventory *inventory)
{
    const struct kernel *kernel = inventory->activity->kernel;
    if (kernel_get(kernel, inventory->super, FIELD_SUPER_MAGIC) != EXT4_SUPER_MAGIC) {
        return error_new(ERROR_FAILED, "its file system is not ext2, ext3 or ext4");
    }
    struct content *content = NULL;
    struct error *error = content_open(kernel, &content);
    if (!error) {
        error = content_list(content, inventory->super, take_entry, inventory);
        content_close(content);
    }
    return error;
}

/* Hooks saw each file in memory being made. */
static bool may_have_unseen_files(const struct kernel *kernel, gva_t super)
{
    uint32_t magic = kernel_get(kernel, super, FIELD_SUPER_MAGIC);
    enum storage storage = vfs_storage_of(magic);
    gva_t root = kernel_get(kernel, super, FIELD_SUPER_ROOT);
    if (!root || storage != STORAGE_UNSTABLE) {
        return root && storage == STORAGE_DISK;
    }
    /* This leaves out the kernel's own, such as that of pipes. */
    return kernel_get(kernel, super, FIELD_SUPER_BLOCK_DEVICE) || magic == OVERLAYFS_SUPER_MAGIC ||
           vfs_is_indirect(kernel, kernel_get(kernel, root, FIELD_DENTRY_INODE));
}

static void list_file_system(struct activity *activity, gva_t super)
{
    const struct kernel *kernel = activity->kernel;
    if (!may_have_unseen_files(kernel, super)) {
        return;
    }
    gva_t root = kernel_get(kernel, super, FIELD_SUPER_ROOT);
    char *mount_point = vfs_path(kernel, root);
    struct inventory inventory = {
        .activity = activity,
        .super = super,
        .root = vfs_identify(kernel, kernel_get(kernel, root, FIELD_DENTRY_INODE)),
        .device = vfs_split_device(kernel_get(kernel, super, FIELD_SUPER_DEVICE)),
        .mount_point = strcmp(mount_point, "/") == 0 ? "" : mount_point,
    };
    struct error *error = is_first_listing(&inventory) ? take_entries(&inventory) : NULL;
    if (error) {
        stream_emit(activity, (struct guest_event){.type = EVENT_UNLISTED,
                                                   .path = inventory.mount_point,
                                                   .target = error->message});
        error_free(error);
    }
    free(mount_point);
}

void inventory_list_disks(struct activity *activity)
{
    const struct kernel *kernel = activity->kernel;
    gva_t head = kernel ? kernel_symbol(kernel, "super_blocks") : 0;
    if (!head) {
        return;
    }
    stream_act_as(activity, 0, VIA);
    size_t count;
    gva_t *links = kernel_read_list(kernel, head, &count);
    for (size_t i = 0; i < count; i++) {
        list_file_system(activity, kernel_container(kernel, links[i], FIELD_SUPER_SIBLING));
    }
    free(links);
}

/* security_sb_umount(struct vfsmount, flags) */
static void on_unmount(struct activity *activity, const struct kernel_call *call)
{
    const struct kernel *kernel = activity->kernel;
    gva_t mount = kernel_container(kernel, call->arguments[0], FIELD_MOUNT_PUBLIC);
    gva_t root = kernel_get(kernel, mount, FIELD_MOUNT_ROOT);
    stream_act_as(activity, 0, VIA);
    list_file_system(activity, kernel_get(kernel, root, FIELD_DENTRY_SUPER));
}

static void on_restart(struct activity *activity, const struct kernel_call *call)
{
    (void)call;
    inventory_list_disks(activity);
}

const struct activity_hook inventory_hooks[] = {
    {"security_sb_umount", VIA, on_unmount, NULL},
    {"kernel_restart", VIA, on_restart, NULL},
    {"emergency_restart", VIA, on_restart, "emergency_restart"},
    {0},
};
