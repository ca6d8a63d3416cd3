/*
 * Data that is kept beside a file's content: extended attributes, and the targets of symbolic
 * links. Each attribute is an object of its own, so reading a label does not read the file.
 */
#include "analyzers/linux/activity/files.h"
#include "analyzers/linux/activity/transfers.h"
#include "base/alloc.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct attribute {
    object_id object;
    char *name;
};

/* Overlayfs writes these for itself, in the name of whoever is calling. ACLs are permissions. */
static bool holds_data(const char *name)
{
    static const char *const prefixes[] = {"trusted.overlay.", "user.overlay.",
                                           "system.posix_acl_"};
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0) {
            return false;
        }
    }
    return true;
}

static void describe(struct activity *activity, const struct file *file,
                     const struct attribute *attribute, enum event_type type)
{
    char *path = alloc_format("%s:%s", file->names[0], attribute->name);
    stream_describe(activity, type, attribute->object, &file->facts, path);
    free(path);
}

void metadata_describe(struct activity *activity, const struct file *file, enum event_type type)
{
    void **attributes = map_values(&file->attributes);
    for (size_t i = 0; i < file->attributes.count; i++) {
        describe(activity, file, attributes[i], type);
    }
    free(attributes);
}

static void free_attribute(void *value)
{
    struct attribute *attribute = value;
    free(attribute->name);
    free(attribute);
}

void metadata_destroy(struct activity *activity, const struct file *file)
{
    void **attributes = map_values(&file->attributes);
    for (size_t i = 0; i < file->attributes.count; i++) {
        stream_destroy(activity, ((struct attribute *)attributes[i])->object);
    }
    free(attributes);
}

void metadata_free(struct file *file)
{
    map_free(&file->attributes, free_attribute);
}

/* An attribute that was not set during the recording holds nothing of it. */
static object_id find_attribute(const struct activity *activity, gva_t dentry, const char *name)
{
    gva_t inode = kernel_get(activity->kernel, dentry, FIELD_DENTRY_INODE);
    const struct file *file = map_get_u64(&activity->cached_files, inode);
    const struct attribute *attribute =
        file ? map_get(&file->attributes, name, strlen(name)) : NULL;
    return attribute ? attribute->object : NO_OBJECT;
}

static object_id make_attribute(struct activity *activity, struct file *file, const char *name)
{
    struct attribute *attribute = map_get(&file->attributes, name, strlen(name));
    if (!attribute) {
        attribute = alloc_zeroed(sizeof(*attribute));
        *attribute = (struct attribute){++activity->last_object, alloc_string(name)};
        map_put(&file->attributes, name, strlen(name), attribute);
        describe(activity, file, attribute, EVENT_DESCRIBE);
        disks_hold(activity, file, attribute->object);
    }
    return attribute->object;
}

/* security_inode_getxattr(dentry, name) */
static void on_get_attribute(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (!thread) {
        return;
    }
    char name[XATTR_NAME_MAX + 1];
    kernel_read_string(activity->kernel, call->arguments[1], name, sizeof(name));
    object_id attribute = find_attribute(activity, call->arguments[0], name);
    const struct transfer *transfer = transfer_of(thread, SUBJECT_ATTRIBUTE);
    if (transfer && !transfer->writes) {
        transfer_add_object(thread, SIDE_READ, attribute);
    } else if (thread->copy_up.wants_attribute && holds_data(name)) {
        thread->copy_up.copies_attribute = true;
        thread->copy_up.attribute = attribute;
    }
}

/* security_inode_copy_up_xattr(), before overlayfs gets an attribute and sets it on the copy. */
static void on_attribute_copy(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (thread) {
        thread->copy_up.wants_attribute = true;
        thread->copy_up.copies_attribute = false;
    }
}

/* security_inode_setxattr(mapping of IDs, dentry, name, ...) */
static void on_set_attribute(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (!thread) {
        return;
    }
    bool is_copy = thread->copy_up.copies_attribute;
    thread->copy_up.wants_attribute = false;
    thread->copy_up.copies_attribute = false;
    char name[XATTR_NAME_MAX + 1];
    kernel_read_string(activity->kernel, call->arguments[2], name, sizeof(name));
    bool is_asked_for = transfer_of(thread, SUBJECT_ATTRIBUTE) != NULL;
    if (!holds_data(name) || (is_copy ? !thread->copy_up.attribute : !is_asked_for)) {
        return;
    }
    struct file *file = file_of_dentry(activity, call->arguments[1]);
    if (!file) {
        stream_gap(thread, thread->process->object, "attribute of a special file");
    } else if (is_copy) {
        activity->via = "copy-up";
        stream_move(activity, thread->copy_up.attribute, make_attribute(activity, file, name));
    } else {
        transfer_add_object(thread, SIDE_WRITE, make_attribute(activity, file, name));
    }
}

/* security_inode_readlink(dentry), which overlayfs calls too, to follow a link or to copy it. */
static void on_read_link(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    gva_t inode = kernel_get(activity->kernel, call->arguments[0], FIELD_DENTRY_INODE);
    const struct file *link = map_get_u64(&activity->cached_files, inode);
    object_id object = link ? link->object : NO_OBJECT;
    if (transfer_of(thread, SUBJECT_LINK)) {
        transfer_add_object(thread, SIDE_READ, object);
    } else if (thread) {
        thread->copy_up.link = object;
    }
}

static void on_link_read(void *context, uint64_t result)
{
    struct thread *thread = context;
    int32_t count = (int32_t)result;
    transfer_note_result(thread->transfer, count);
    transfer_finish(thread, count > 0, count > 0 ? count : 0);
}

/* vfs_readlink(dentry, ...). The links on the way to this one were followed, and are not shown. */
static void on_show_link(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (thread) {
        transfer_begin(thread, SUBJECT_LINK, activity->via);
        on_read_link(activity, call);
        probes_await_return(activity->probes, call, on_link_read, thread);
    }
}

/* security_inode_copy_up(dentry, ...), before overlayfs creates the copy. */
static void on_copy_up(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    gva_t inode = kernel_get(activity->kernel, call->arguments[0], FIELD_DENTRY_INODE);
    if (thread && inode) {
        thread->copy_up.copies_link =
            S_ISLNK(kernel_get(activity->kernel, inode, FIELD_INODE_MODE));
    }
}

/* security_path_symlink(), for links that a process asks for. An earlier copy may have failed. */
static void on_own_link(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (thread) {
        thread->copy_up.copies_link = false;
    }
}

void metadata_after_symlink(struct thread *thread, gva_t inode, gva_t dentry)
{
    struct activity *activity = thread->activity;
    bool is_copy = thread->copy_up.copies_link;
    thread->copy_up.copies_link = false;
    activity->via = is_copy ? "copy-up" : "symlink";
    stream_move(activity, is_copy ? thread->copy_up.link : thread->process->object,
                file_cache(activity, inode, dentry)->object);
}

const struct activity_hook metadata_hooks[] = {
    {"security_inode_getxattr", "getxattr", on_get_attribute, NULL},
    {"security_inode_setxattr", "setxattr", on_set_attribute, NULL},
    {"security_inode_copy_up_xattr", "copy-up", on_attribute_copy, NULL},
    {"security_inode_readlink", "readlink", on_read_link, NULL},
    {"vfs_readlink", "readlink", on_show_link, NULL},
    {"security_inode_copy_up", "copy-up", on_copy_up, NULL},
    {"security_path_symlink", "symlink", on_own_link, "security_path_symlink"},
    {0},
};
