/*
 * Regular files and their names. A file is known from the moment the kernel first caches one of
 * its names, and by its identity on the volume, so it survives eviction, unmounting and reboots.
 */
#include "analyzers/linux/activity/internal.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Names beyond this are still announced, but not remembered. */
#define MAX_NAMES 16

struct file {
    object_id object;
    struct vfs_identity identity;
    struct object_facts facts;
    enum storage storage;
    bool is_nameless;
    gva_t inode; /* 0 while it is not cached */
    /* Reports use the first. There is always one, though it may be that of a deleted file. */
    char *names[MAX_NAMES];
    size_t name_count;
};

static bool holds_data(const struct vfs_inode *inode)
{
    return S_ISREG(inode->mode) && inode->storage != STORAGE_NONE;
}

static size_t find_name(const struct file *file, const char *path)
{
    size_t index = 0;
    while (index < file->name_count && strcmp(file->names[index], path) != 0) {
        index++;
    }
    return index;
}

static void drop_name(struct file *file, size_t index)
{
    free(file->names[index]);
    file->name_count--;
    memmove(&file->names[index], &file->names[index + 1],
            (file->name_count - index) * sizeof(char *));
}

static void drop_all_names(struct file *file)
{
    while (file->name_count > 0) {
        drop_name(file, 0);
    }
}

static void insert_name(struct file *file, size_t index, const char *path)
{
    if (file->name_count == MAX_NAMES) {
        drop_name(file, MAX_NAMES - 1);
    }
    index = min_u64(index, file->name_count);
    memmove(&file->names[index + 1], &file->names[index],
            (file->name_count - index) * sizeof(char *));
    file->names[index] = alloc_string(path);
    file->name_count++;
}

static void announce_name(struct activity *activity, const struct file *file, const char *path,
                          bool is_new)
{
    stream_emit(activity,
                (struct guest_event){
                    .type = EVENT_NAME, .object = file->object, .path = path, .is_new = is_new});
}

static void notice_name(struct activity *activity, struct file *file, const char *path)
{
    if (find_name(file, path) == file->name_count) {
        insert_name(file, file->name_count, path);
        announce_name(activity, file, path, false);
    }
}

static void describe(struct activity *activity, const struct file *file, enum event_type type)
{
    stream_describe(activity, type, file->object, &file->facts, file->names[0]);
}

/* Makes `path` the name that reports use, in place of `old_path` if that is not NULL. */
static void give_name(struct activity *activity, struct file *file, const char *old_path,
                      const char *path)
{
    size_t index = old_path ? find_name(file, old_path) : file->name_count;
    if (index < file->name_count) {
        drop_name(file, index);
    }
    file->is_nameless = false;
    insert_name(file, 0, path);
    describe(activity, file, EVENT_RENAME);
    announce_name(activity, file, path, true);
}

static void free_file(void *value)
{
    struct file *file = value;
    drop_all_names(file);
    free(file);
}

static void uncache(struct activity *activity, struct file *file)
{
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
    stream_destroy(activity, file->object);
    uncache(activity, file);
    map_take(&activity->files, &file->identity, sizeof(file->identity));
    free_file(file);
}

/* Binds an inode that has just been seen to its file, which is new or was evicted. */
static struct file *cache(struct activity *activity, gva_t inode, gva_t dentry)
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
        map_put(&activity->files, &identity, sizeof(identity), file);
    }
    uncache(activity, file);
    map_put_u64(&activity->cached_files, inode, file);
    struct vfs_device device =
        vfs_split_device(kernel_get(kernel, state.super, FIELD_SUPER_DEVICE));
    file->inode = inode;
    file->storage = state.storage;
    file->is_nameless = state.links == 0;
    file->facts = (struct object_facts){
        .kind = OBJECT_FILE,
        .inode = state.number,
        .device_major = device.major,
        .device_minor = device.minor,
    };

    drop_all_names(file);
    file->names[file->name_count++] = vfs_path(kernel, dentry);
    describe(activity, file, EVENT_DESCRIBE);
    if (state.links > 0 && vfs_has_parent(kernel, dentry)) {
        announce_name(activity, file, file->names[0], false);
    }
    return file;
}

static struct file *find_or_cache(struct activity *activity, gva_t inode, gva_t dentry)
{
    struct file *file = map_get_u64(&activity->cached_files, inode);
    return file ? file : cache(activity, inode, dentry);
}

object_id files_object(struct activity *activity, gva_t open_file)
{
    gva_t inode = kernel_get(activity->kernel, open_file, FIELD_FILE_INODE);
    gva_t dentry = kernel_get(activity->kernel, open_file, FIELD_FILE_DENTRY);
    return find_or_cache(activity, inode, dentry)->object;
}

static void announce_symlink(struct activity *activity, gva_t dentry, const char *target,
                             bool is_new)
{
    char *path = vfs_path(activity->kernel, dentry);
    stream_emit(activity,
                (struct guest_event){
                    .type = EVENT_SYMLINK, .path = path, .target = target, .is_new = is_new});
    free(path);
}

static void notice_symlink(struct activity *activity, gva_t inode, gva_t dentry, bool is_new)
{
    char *target = vfs_link_target(activity->kernel, inode);
    if (target) {
        announce_symlink(activity, dentry, target, is_new);
    }
    free(target);
}

/* security_d_instantiate(dentry, inode): a name has been looked up or created. */
static void on_instantiate(struct activity *activity, const struct kernel_call *call)
{
    gva_t dentry = call->arguments[0];
    gva_t inode = call->arguments[1];
    if (!inode || !vfs_has_parent(activity->kernel, dentry)) {
        return;
    }
    struct thread *thread = thread_find(activity, call->task);
    bool is_new_link = thread && thread->dentry_being_linked == dentry;
    if (is_new_link) {
        thread->dentry_being_linked = 0;
    }
    struct vfs_inode state = vfs_read_inode(activity->kernel, inode);
    if (S_ISLNK(state.mode) && state.storage != STORAGE_NONE) {
        notice_symlink(activity, inode, dentry, is_new_link);
    }
    if (!holds_data(&state) || state.links == 0) {
        return;
    }
    struct file *file = map_get_u64(&activity->cached_files, inode);
    if (!file) {
        cache(activity, inode, dentry);
        return;
    }
    char *path = vfs_path(activity->kernel, dentry);
    if (is_new_link) {
        activity->via = "link";
        give_name(activity, file, NULL, path);
    } else {
        notice_name(activity, file, path);
    }
    free(path);
}

static void expect_link(struct activity *activity, gva_t task, gva_t dentry)
{
    struct thread *thread = thread_find(activity, task);
    if (thread) {
        thread->dentry_being_linked = dentry;
    }
}

/* security_inode_link(old dentry, directory, new dentry) */
static void on_link(struct activity *activity, const struct kernel_call *call)
{
    expect_link(activity, call->task, call->arguments[2]);
}

/* security_inode_symlink(directory, dentry, target). The inode may not keep a long target. */
static void on_symlink(struct activity *activity, const struct kernel_call *call)
{
    char target[PATH_MAX];
    kernel_read_string(activity->kernel, call->arguments[2], target, sizeof(target));
    announce_symlink(activity, call->arguments[1], target, true);
    expect_link(activity, call->task, call->arguments[1]);
}

/* security_inode_follow_link(dentry, inode), which shows where a link is after mounts moved. */
static void on_follow_link(struct activity *activity, const struct kernel_call *call)
{
    if (vfs_read_inode(activity->kernel, call->arguments[1]).storage != STORAGE_NONE) {
        notice_symlink(activity, call->arguments[1], call->arguments[0], false);
    }
}

/* security_file_open(file), which shows the names that bind mounts give. */
static void on_open(struct activity *activity, const struct kernel_call *call)
{
    const struct kernel *kernel = activity->kernel;
    gva_t inode = kernel_get(kernel, call->arguments[0], FIELD_FILE_INODE);
    struct file *file = map_get_u64(&activity->cached_files, inode);
    if (file && kernel_get(kernel, inode, FIELD_INODE_LINKS) > 0) {
        char *path = vfs_opened_path(kernel, call->arguments[0]);
        notice_name(activity, file, path);
        free(path);
    }
}

/* The inode's count of links is already lower. */
static void remove_name(struct activity *activity, gva_t dentry)
{
    const struct kernel *kernel = activity->kernel;
    gva_t inode = kernel_get(kernel, dentry, FIELD_DENTRY_INODE);
    struct file *file = map_get_u64(&activity->cached_files, inode);
    if (!file) {
        return;
    }
    char *path = vfs_path(kernel, dentry);
    size_t index = find_name(file, path);
    free(path);
    if (kernel_get(kernel, inode, FIELD_INODE_LINKS) == 0) {
        file->is_nameless = true;
        stream_emit(activity, (struct guest_event){.type = EVENT_UNLINK, .object = file->object});
    } else if (index < file->name_count && file->name_count > 1) {
        drop_name(file, index);
        if (index == 0) {
            describe(activity, file, EVENT_RENAME);
        }
    }
}

/* d_delete(dentry), once an unlink has succeeded. */
static void on_delete(struct activity *activity, const struct kernel_call *call)
{
    remove_name(activity, call->arguments[0]);
}

struct move {
    char *from;
    char *to;
};

/* Returns the path after the move if it lies below the directory that moves, or NULL. */
static char *moved_path(const char *path, struct move move)
{
    size_t length = strlen(move.from);
    bool is_below = strncmp(path, move.from, length) == 0 && path[length] == '/';
    return is_below ? alloc_format("%s%s", move.to, path + length) : NULL;
}

static void move_names_below(struct activity *activity, struct file *file, const struct move *moves,
                             size_t move_count)
{
    for (size_t i = 0; i < file->name_count; i++) {
        char *path = NULL;
        for (size_t j = 0; j < move_count && !path; j++) {
            path = moved_path(file->names[i], moves[j]);
        }
        if (path) {
            free(file->names[i]);
            file->names[i] = path;
            if (i == 0) {
                describe(activity, file, EVENT_RENAME);
            }
            announce_name(activity, file, path, true);
        }
    }
}

static void move_directories(struct activity *activity, const struct move *moves, size_t count)
{
    void **files = map_values(&activity->files);
    for (size_t i = 0; i < activity->files.count; i++) {
        move_names_below(activity, files[i], moves, count);
    }
    free(files);
}

/* Moves what is at `dentry` to the name of `target`. Returns whether it is a directory. */
static bool move_entry(struct activity *activity, gva_t dentry, gva_t target, struct move move)
{
    gva_t inode = kernel_get(activity->kernel, dentry, FIELD_DENTRY_INODE);
    uint32_t mode = inode ? kernel_get(activity->kernel, inode, FIELD_INODE_MODE) : 0;
    struct file *file = map_get_u64(&activity->cached_files, inode);
    if (file) {
        give_name(activity, file, move.from, move.to);
    } else if (S_ISLNK(mode)) {
        notice_symlink(activity, inode, target, true);
    }
    return S_ISDIR(mode);
}

static void rename_entries(struct activity *activity, gva_t dentry, gva_t target, bool exchanges)
{
    char *from = vfs_path(activity->kernel, dentry);
    char *to = vfs_path(activity->kernel, target);
    const struct move moves[] = {{from, to}, {to, from}};
    bool moves_directory = move_entry(activity, dentry, target, moves[0]);
    if (exchanges) {
        moves_directory |= move_entry(activity, target, dentry, moves[1]);
    }
    if (moves_directory) {
        move_directories(activity, moves, exchanges ? 2 : 1);
    }
    free(from);
    free(to);
}

/* d_move(dentry, target), once a rename has succeeded. */
static void on_move(struct activity *activity, const struct kernel_call *call)
{
    remove_name(activity, call->arguments[1]);
    rename_entries(activity, call->arguments[0], call->arguments[1], false);
}

static void on_exchange(struct activity *activity, const struct kernel_call *call)
{
    rename_entries(activity, call->arguments[0], call->arguments[1], true);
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

static void update_paths(struct activity *activity, struct file *file)
{
    gva_t dentries[MAX_NAMES];
    size_t count = vfs_dentries(activity->kernel, file->inode, dentries, ARRAY_SIZE(dentries));
    if (count == 0 || !vfs_has_parent(activity->kernel, dentries[0])) {
        return;
    }
    char *old_path = alloc_string(file->names[0]);
    drop_all_names(file);
    for (size_t i = 0; i < count; i++) {
        char *path = vfs_path(activity->kernel, dentries[i]);
        if (strcmp(path, old_path) == 0) {
            insert_name(file, 0, path);
        } else {
            notice_name(activity, file, path);
        }
        free(path);
    }
    if (strcmp(file->names[0], old_path) != 0) {
        describe(activity, file, EVENT_RENAME);
    }
    free(old_path);
}

void files_update_paths(struct activity *activity)
{
    void **files = map_values(&activity->cached_files);
    for (size_t i = 0; i < activity->cached_files.count; i++) {
        struct file *file = files[i];
        if (!file->is_nameless) {
            update_paths(activity, file);
        }
    }
    free(files);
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
    {"security_d_instantiate", "lookup", on_instantiate, NULL},
    {"security_inode_link", "link", on_link, NULL},
    {"security_inode_symlink", "symlink", on_symlink, NULL},
    {"security_inode_follow_link", "lookup", on_follow_link, NULL},
    {"security_file_open", "open", on_open, NULL},
    {"d_delete", "unlink", on_delete, NULL},
    {"d_move", "rename", on_move, NULL},
    {"d_exchange", "rename", on_exchange, NULL},
    {"security_inode_free", "close", on_inode_free, NULL},
    {0},
};
