/* A store that is a directory, with a file for each object. */
#include "base/alloc.h"
#include "base/file.h"
#include "stores/watchdog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OBJECT_MODE (S_IRUSR | S_IRGRP | S_IROTH)
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* It is opened by name each time, so that it may be mounted, or made anew, at any moment. */
struct directory {
    struct store store;
    char *path;
};

static const char *path_of(const struct store *store)
{
    return ((const struct directory *)store)->path;
}

static struct error *visit_entries(DIR *stream, store_entry_fn *visit, void *context)
{
    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(stream);
        if (!found) {
            return errno ? error_from_errno(errno, "cannot read the directory") : NULL;
        }
        struct stat file;
        if (fstatat(dirfd(stream), found->d_name, &file, 0) != 0) {
            if (errno != ENOENT) {
                return error_from_errno(errno, "cannot examine %s", found->d_name);
            }
        } else if (S_ISREG(file.st_mode)) {
            uint64_t time = file.st_mtim.tv_sec * NS_PER_SECOND + file.st_mtim.tv_nsec;
            visit(context, &(struct store_entry){found->d_name, file.st_size, time});
        }
    }
}

/* A store that has not been made yet is empty. Without its parent, it may just be unmounted. */
static struct error *check_parent(const char *path)
{
    char *copy = alloc_string(path);
    const char *parent = dirname(copy);
    int fd = open(parent, DIRECTORY_FLAGS);
    struct error *error = fd < 0 ? error_from_errno(errno, "cannot open %s", parent) : NULL;
    if (fd >= 0) {
        close(fd);
    }
    free(copy);
    return error;
}

static struct error *list(struct store *store, store_entry_fn *visit, void *context)
{
    DIR *stream = opendir(path_of(store));
    if (!stream) {
        return errno == ENOENT ? check_parent(path_of(store))
                               : error_from_errno(errno, "cannot open the directory");
    }
    struct error *error = visit_entries(stream, visit, context);
    closedir(stream);
    return error;
}

/* If the whole store has gone, as when it is unmounted, the object may well exist. */
static struct error *explain_unopened(const struct store *store, int number)
{
    return number == ENOENT && stat(path_of(store), &(struct stat){0}) != 0
               ? error_new(ERROR_FAILED, "the directory is no longer there")
               : error_from_errno(number, "cannot open the file");
}

static struct error *get(struct store *store, const char *name, uint64_t offset, size_t size,
                         struct buffer *content)
{
    char *path = alloc_format("%s/%s", path_of(store), name);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct error *error = fd < 0 ? explain_unopened(store, errno) : NULL;
    free(path);
    if (error) {
        return error;
    }
    size_t count = 0;
    error = file_read_some(fd, "the file", offset, buffer_extend(content, size), size, &count);
    content->size = count;
    close(fd);
    return error;
}

static void sync_parent(int directory)
{
    int parent = openat(directory, "..", DIRECTORY_FLAGS);
    if (parent >= 0) {
        fsync(parent);
        close(parent);
    }
}

/* Its parent is never made: that would hide a file system that is not mounted. */
static struct error *enter(const char *path, int *directory)
{
    *directory = open(path, DIRECTORY_FLAGS);
    if (*directory >= 0) {
        return NULL;
    }
    if (errno == ENOENT && mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST) {
        return error_from_errno(errno, "cannot create the directory");
    }
    *directory = open(path, DIRECTORY_FLAGS);
    if (*directory < 0) {
        return error_from_errno(errno, "cannot open the directory");
    }
    sync_parent(*directory);
    return NULL;
}

static struct error *write_new(int directory, const char *name, const struct buffer *content)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OBJECT_MODE);
    if (fd < 0) {
        return error_from_errno(errno, "cannot create a file");
    }
    struct error *error = file_write(fd, "a file", 0, content->data, content->size, NULL);
    if (!error && fsync(fd) != 0) {
        error = error_from_errno(errno, "cannot write a file");
    }
    close(fd);
    return error;
}

static struct error *sync_names(int directory)
{
    return fsync(directory) == 0 || errno == EINVAL
               ? NULL
               : error_from_errno(errno, "cannot write the directory");
}

/* NFS and append-only directories can only link, and FAT can only rename. Neither replaces. */
static struct error *publish(int directory, const char *temporary, const char *name)
{
    int result = linkat(directory, temporary, directory, name, 0);
    if (result != 0 && (errno == EPERM || errno == EOPNOTSUPP)) {
        result = renameat2(directory, temporary, directory, name, RENAME_NOREPLACE);
    }
    return result == 0 ? sync_names(directory) : error_from_errno(errno, "cannot create %s", name);
}

static struct error *add_to(int directory, const char *name, const struct buffer *content)
{
    /*
     * An attempt that outlasted its deadline may have got it there, and another would be as slow.
     * That attempt may also have failed to make the name durable.
     */
    if (fstatat(directory, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0) {
        return sync_names(directory) ?: error_from_errno(EEXIST, "cannot create %s", name);
    }
    uint64_t unique;
    randombytes_buf(&unique, sizeof(unique));
    char *temporary = alloc_format(".partial-%016" PRIx64, unique);
    struct error *error = write_new(directory, temporary, content);
    if (!error) {
        error = publish(directory, temporary, name);
    }
    unlinkat(directory, temporary, 0);
    free(temporary);
    return error;
}

static struct error *add(struct store *store, const char *name, const struct buffer *content)
{
    int directory;
    struct error *error = enter(path_of(store), &directory);
    if (!error) {
        error = add_to(directory, name, content);
        close(directory);
    }
    return error;
}

static void release(struct store *store)
{
    free(((struct directory *)store)->path);
    free(store);
}

struct error *directory_open(const char *address, struct store **store)
{
    static const struct store_methods methods = {list, get, add, release};
    if (address[0] != '/') {
        return error_new(ERROR_USAGE, "the path must be absolute, as in file:///mnt/evidence/web");
    }
    struct directory *directory = alloc_zeroed(sizeof(*directory));
    directory->store.methods = &methods;
    directory->store.adding_profile = SANDBOX_SHIP;
    directory->path = alloc_string(address);
    *store = watchdog_create(&directory->store, STORE_STALL_SECONDS * NS_PER_SECOND);
    return NULL;
}
