/* What files.c, which knows the files, shares with names.c. */
#pragma once

#include "analyzers/linux/activity/internal.h"
#include "analyzers/linux/vfs.h"

/* Names beyond this are still announced, but not remembered. */
#define MAX_NAMES 16

struct file {
    object_id object;
    struct vfs_identity identity;
    struct object_facts facts;
    enum storage storage;
    bool is_nameless;
    bool has_lost_name; /* the only one known, while it has other links */
    gva_t inode;        /* 0 while it is not cached */
    /* Reports use the first. There is always one, though it may be that of a deleted file. */
    char *names[MAX_NAMES];
    size_t name_count;
};

/* Returns `name_count` if the file has no such name. */
size_t file_find_name(const struct file *file, const char *path);
void file_drop_name(struct file *file, size_t index);
void file_drop_all_names(struct file *file);
void file_insert_name(struct file *file, size_t index, const char *path);

void file_announce_name(struct activity *activity, const struct file *file, const char *path,
                        bool is_new);
void file_describe(struct activity *activity, const struct file *file, enum event_type type);

/* A file that is older than the recording was carried along by moves before it was first seen. */
void file_announce_earlier_names(struct activity *activity, const struct file *file);

/* Reports use `path` from now on, and the file's earlier names are forgotten. */
void file_replace_names(struct activity *activity, struct file *file, const char *path);

/* Binds an inode that has just been seen to its file, which is new or was evicted. */
struct file *file_cache(struct activity *activity, gva_t inode, gva_t dentry);
