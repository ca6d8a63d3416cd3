/* What files.c, which knows the files, shares with the parts that know their names and disks. */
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
    bool is_regular;
    bool is_nameless;
    bool has_lost_name; /* the only one known, while it has other links */
    gva_t inode;        /* 0 while it is not cached */
    /* Reports use the first. There is always one, though it may be that of a deleted file. */
    char *names[MAX_NAMES];
    size_t name_count;
    struct map attributes; /* by name */

    struct disk *disk; /* if it is on one */
    flow_id to_disk;
    bool is_among_remains;
    /* By the activity's clock. */
    uint64_t written_at;
    uint64_t matches_disk_at;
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

/* Caches the file if need be. Returns NULL where the file system stores nothing. */
struct file *file_of_dentry(struct activity *activity, gva_t dentry);

/* Whether the inode is of a file that was known before it left the cache. */
bool file_was_evicted(const struct activity *activity, gva_t inode);

/* metadata.c: a file's attributes share its name and its end. */
void metadata_describe(struct activity *activity, const struct file *file, enum event_type type);
void metadata_destroy(struct activity *activity, const struct file *file);
void metadata_free(struct file *file);

/* disks.c: called as a file enters and leaves the cache. */
void disks_add_file(struct activity *activity, struct file *file, gva_t super);
void disks_remove_file(struct activity *activity, struct file *file);
/* For a new attribute of the file. */
void disks_hold(struct activity *activity, const struct file *file, object_id attribute);
/* For a file that had content before it was known, which a read of its disk may have taken. */
void disks_after_discovery(struct activity *activity, const struct file *file);
/* Before a file is read: gives it what has been written to its disk around the file system. */
void disks_refresh_file(struct activity *activity, struct file *file);
/* Whether the file is on a loop device whose image is not known. */
bool disks_stores_elsewhere(const struct file *file);
