/*
 * Files. A regular one is known from the moment the kernel first caches one of its names, and any
 * other inode from when it is given data. A file is known by its identity on the volume, so it
 * survives eviction, unmounting and reboots.
 */
#include "analyzers/linux/activity/files.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

size_t file_find_name(const struct file *file, const char *path)
{
    size_t index = 0;
    while (index < file->name_count && strcmp(file->names[index], path) != 0) {
        index++;
    }
    return index;
}

void file_drop_name(struct file *file, size_t index)
{
    free(file->names[index]);
    file->name_count--;
    memmove(&file->names[index], &file->names[index + 1],
            (file->name_count - index) * sizeof(char *));
}

void file_drop_all_names(struct file *file)
{
    while (file->name_count > 0) {
        file_drop_name(file, 0);
    }
}

void file_insert_name(struct file *file, size_t index, const char *path)
{
    if (file->name_count == MAX_NAMES) {
        file_drop_name(file, MAX_NAMES - 1);
    }
    index = min_u64(index, file->name_count);
    memmove(&file->names[index + 1], &file->names[index],
            (file->name_count - index) * sizeof(char *));
    file->names[index] = alloc_string(path);
    file->name_count++;
}

void file_announce_name(struct activity *activity, const struct file *file, const char *path,
                        bool is_new)
{
    if (!file->is_regular) {
        return;
    }
    stream_emit(activity,
                (struct guest_event){
                    .type = EVENT_NAME, .object = file->object, .path = path, .is_new = is_new});
}

void file_describe(struct activity *activity, const struct file *file, enum event_type type)
{
    stream_describe(activity, type, file->object, &file->facts, file->names[0]);
    if (file->attributes.count > 0) {
        metadata_describe(activity, file, type);
    }
}

void file_replace_names(struct activity *activity, struct file *file, const char *path)
{
    bool had_name = file->name_count > 0;
    file_drop_all_names(file);
    file_insert_name(file, 0, path);
    file->has_lost_name = false;
    file_describe(activity, file, had_name ? EVENT_RENAME : EVENT_DESCRIBE);
}

static void free_file(void *value)
{
    struct file *file = value;
    file_drop_all_names(file);
    metadata_free(file);
    free(file);
}

static void uncache(struct activity *activity, struct file *file)
{
    disks_remove_file(activity, file);
    map_take_u64(&activity->cached_files, file->inode);
    file->inode = 0;
}

static void evict(struct activity *activity, struct file *file)
{
    if (file->storage == STORAGE_UNSTABLE) {
        const char *via = activity->via;
        activity->via = "eviction from the inode cache";
        stream_emit(activity, (struct guest_event){.type = EVENT_GAP, .source = file->object});
        activity->via = via;
    }
    uncache(activity, file);
}

static void end_file(struct activity *activity, struct file *file)
{
    uncache(activity, file);
    metadata_destroy(activity, file);
    stream_destroy(activity, file->object);
    map_take(&activity->files, &file->identity, sizeof(file->identity));
    free_file(file);
}

struct file *file_cache(struct activity *activity, gva_t inode, gva_t dentry)
{
    const struct kernel *kernel = activity->kernel;
    struct vfs_inode state = vfs_read_inode(kernel, inode);
    struct vfs_identity identity = vfs_identify(kernel, inode);
    if (state.storage == STORAGE_MEMORY) {
        /* Such an inode is never evicted, and its number need not be unique. */
        identity.generation = inode;
    }
    struct file *file = map_get(&activity->files, &identity, sizeof(identity));
    if (!file) {
        file = alloc_zeroed(sizeof(*file));
        file->identity = identity;
        file->object = ++activity->last_object;
        /* One that is being created owes nothing to what was on the disk before. */
        bool is_empty = kernel_get(kernel, inode, FIELD_INODE_SIZE) == 0;
        file->matches_disk_at = is_empty ? ++activity->clock : 0;
        map_put(&activity->files, &identity, sizeof(identity), file);
    }
    uncache(activity, file);
    map_put_u64(&activity->cached_files, inode, file);
    struct vfs_device device =
        vfs_split_device(kernel_get(kernel, state.super, FIELD_SUPER_DEVICE));
    file->inode = inode;
    file->storage = state.storage;
    file->is_regular = S_ISREG(state.mode);
    file->is_nameless = state.links == 0;
    file->facts = (struct object_facts){
        .kind = OBJECT_FILE,
        .inode = state.number,
        .device_major = device.major,
        .device_minor = device.minor,
    };

    /* A name that still holds shows that the volume is where it was, so the others hold too. */
    char *path = vfs_path(kernel, dentry);
    if (file_find_name(file, path) < file->name_count) {
        file_describe(activity, file, EVENT_DESCRIBE);
    } else {
        file_replace_names(activity, file, path);
    }
    if (state.links > 0 && vfs_has_parent(kernel, dentry)) {
        file_announce_name(activity, file, path, false);
    }
    free(path);
    disks_add_file(activity, file, state.super);
    return file;
}

static struct file *find_or_cache(struct activity *activity, gva_t inode, gva_t dentry)
{
    struct file *file = map_get_u64(&activity->cached_files, inode);
    return file ? file : file_cache(activity, inode, dentry);
}

struct file *file_of_dentry(struct activity *activity, gva_t dentry)
{
    gva_t inode = kernel_get(activity->kernel, dentry, FIELD_DENTRY_INODE);
    bool stores = inode && vfs_read_inode(activity->kernel, inode).storage != STORAGE_NONE;
    return stores ? find_or_cache(activity, inode, dentry) : NULL;
}

bool file_was_evicted(const struct activity *activity, gva_t inode)
{
    struct vfs_identity identity = vfs_identify(activity->kernel, inode);
    const struct file *file = map_get(&activity->files, &identity, sizeof(identity));
    return file && !file->inode;
}

struct passage files_passage(struct activity *activity, gva_t open_file, enum transfer_side side)
{
    gva_t inode = kernel_get(activity->kernel, open_file, FIELD_FILE_INODE);
    gva_t dentry = kernel_get(activity->kernel, open_file, FIELD_FILE_DENTRY);
    struct file *file = find_or_cache(activity, inode, dentry);
    struct passage passage = {.object = file->object};
    if (side == SIDE_READ) {
        disks_refresh_file(activity, file);
        return passage;
    }
    file->written_at = ++activity->clock;
    if (disks_stores_elsewhere(file) || vfs_is_indirect(activity->kernel, inode)) {
        passage.gap = "write to indirect storage";
    }
    return passage;
}

/* security_inode_free(inode): the file has been deleted, or is only leaving the cache. */
static void on_inode_free(struct activity *activity, const struct kernel_call *call)
{
    gva_t inode = call->arguments[0];
    struct file *file = map_get_u64(&activity->cached_files, inode);
    if (!file) {
        return;
    }
    bool has_links = kernel_get(activity->kernel, inode, FIELD_INODE_LINKS) > 0;
    if (!has_links || file->storage == STORAGE_MEMORY) {
        activity->via = has_links ? "umount" : "close";
        end_file(activity, file);
        return;
    }
    evict(activity, file);
}

void files_after_reboot(struct activity *activity)
{
    size_t count = activity->cached_files.count;
    void **files = map_values(&activity->cached_files);
    for (size_t i = 0; i < count; i++) {
        struct file *file = files[i];
        if (file->storage == STORAGE_MEMORY || file->is_nameless) {
            end_file(activity, file);
        } else {
            evict(activity, file);
        }
    }
    free(files);
}

void files_free(struct activity *activity)
{
    map_free(&activity->cached_files, NULL);
    map_free(&activity->files, free_file);
}

const struct activity_hook file_hooks[] = {
    {"security_inode_free", "close", on_inode_free, NULL},
    {0},
};
