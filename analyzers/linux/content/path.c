/* Following a path as the kernel would: through the dentry cache, and beyond it on the disk. */
#include "analyzers/linux/content/ext4.h"
#include "analyzers/linux/content/inode.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_LINKS 40 /* as in Linux */

struct name {
    const char *text;
    size_t length;
};

struct place {
    gva_t mount;
    /* The dentry of `file`, or else of the nearest directory that has one, `depth` levels up. */
    gva_t dentry;
    size_t depth;
    struct content_file file;
};

struct walk {
    struct peek peek;
    struct place root;
    unsigned links;
};

static bool walk_path(struct walk *walk, struct place *place, const char *path);

static struct place place_at(struct peek *peek, gva_t mount, gva_t dentry)
{
    gva_t inode = peek_get(peek, dentry, PART_DENTRY_INODE);
    return (struct place){.mount = mount, .dentry = dentry, .file = inode_describe(peek, inode)};
}

static gva_t find_mount_on(struct peek *peek, gva_t parent, gva_t dentry)
{
    struct peek_list mounts = peek_list(peek, parent, PART_MOUNT_CHILDREN, PART_MOUNT_SIBLING);
    gva_t mount;
    do {
        mount = peek_next(peek, &mounts);
    } while (mount && peek_get(peek, mount, PART_MOUNT_POINT) != dentry);
    return mount;
}

/* What is seen at a dentry, once all that is mounted there is taken into account. */
static struct place place_on_top(struct peek *peek, gva_t mount, gva_t dentry)
{
    for (gva_t above; (above = find_mount_on(peek, mount, dentry));) {
        mount = above;
        dentry = peek_get(peek, mount, PART_MOUNT_ROOT);
    }
    return place_at(peek, mount, dentry);
}

static bool has_name(struct peek *peek, gva_t dentry, struct name name)
{
    if (peek_get(peek, dentry, PART_DENTRY_NAME_LENGTH) != name.length) {
        return false;
    }
    char text[NAME_MAX];
    peek_read(peek, peek_get(peek, dentry, PART_DENTRY_NAME), text, name.length);
    return memcmp(text, name.text, name.length) == 0;
}

/* The dentry of a file that is deleted and still open stays a child, but is no longer hashed. */
static gva_t find_child(struct peek *peek, gva_t parent, struct name name)
{
    struct peek_list children = peek_list(peek, parent, PART_DENTRY_CHILDREN, PART_DENTRY_SIBLING);
    gva_t child;
    do {
        child = peek_next(peek, &children);
    } while (child && !(has_name(peek, child, name) && peek_get(peek, child, PART_DENTRY_HASHED)));
    return child;
}

static bool look_up_on_disk(struct peek *peek, struct content_file *file, struct name name)
{
    enum backing backing = inode_backing(peek, file->super);
    if (backing != BACKING_EXT4) {
        if (backing != BACKING_MEMORY) {
            inode_fail_unreadable(peek, file->super);
        }
        return false;
    }
    struct ext4 *ext4 = ext4_open(peek, file->super);
    uint64_t number = ext4 ? ext4_look_up(ext4, file->number, name.text, name.length) : 0;
    if (number) {
        *file = ext4_describe(ext4, number);
    }
    ext4_close(ext4);
    return number != 0;
}

static bool go_down(struct peek *peek, struct place *place, struct name name)
{
    gva_t child = place->depth == 0 ? find_child(peek, place->dentry, name) : 0;
    if (!child) {
        place->depth++;
        return look_up_on_disk(peek, &place->file, name);
    }
    if (!peek_get(peek, child, PART_DENTRY_INODE)) {
        return false;
    }
    *place = place_on_top(peek, place->mount, child);
    return true;
}

static bool go_up(struct walk *walk, struct place *place, struct name dots)
{
    struct peek *peek = &walk->peek;
    if (place->depth > 0) {
        place->depth--;
        return look_up_on_disk(peek, &place->file, dots);
    }
    gva_t mount = place->mount;
    gva_t dentry = place->dentry;
    while ((mount != walk->root.mount || dentry != walk->root.dentry) && peek_step(peek, 1)) {
        if (dentry != peek_get(peek, mount, PART_MOUNT_ROOT)) {
            *place = place_on_top(peek, mount, peek_get(peek, dentry, PART_DENTRY_PARENT));
            return true;
        }
        gva_t parent = peek_get(peek, mount, PART_MOUNT_PARENT);
        if (parent == mount) {
            break;
        }
        dentry = peek_get(peek, mount, PART_MOUNT_POINT);
        mount = parent;
    }
    *place = place_on_top(peek, place->mount, place->dentry);
    return true;
}

static void read_link(struct peek *peek, const struct content_file *link, char target[PATH_MAX])
{
    if (inode_backing(peek, link->super) == BACKING_UNKNOWN) {
        peek_fail(peek, "its path has a symbolic link that only the guest can follow");
        return;
    }
    if (link->size >= PATH_MAX) {
        peek_fail_damaged(peek);
        return;
    }
    gva_t text = link->inode ? peek_get(peek, link->inode, PART_INODE_LINK_TARGET) : 0;
    if (text) {
        peek_read(peek, text, target, link->size);
    } else {
        inode_read(peek, link, 0, target, link->size);
    }
}

/* Moves from a directory to where one of its symbolic links leads. */
static bool follow_link(struct walk *walk, struct place *place, const struct content_file *link)
{
    if (++walk->links > MAX_LINKS) {
        peek_fail(&walk->peek, "its path has too many levels of symbolic links");
        return false;
    }
    char target[PATH_MAX] = "";
    read_link(&walk->peek, link, target);
    return walk_path(walk, place, target);
}

static bool walk_name(struct walk *walk, struct place *place, struct name name)
{
    if (name.length <= 2 && strspn(name.text, ".") == name.length) {
        return name.length < 2 || go_up(walk, place, name);
    }
    struct place child = *place;
    if (name.length > NAME_MAX || !go_down(&walk->peek, &child, name)) {
        return false;
    }
    if (S_ISLNK(child.file.mode)) {
        return follow_link(walk, place, &child.file);
    }
    *place = child;
    return true;
}

/* Returns false if the path leads nowhere, or the peek has failed. */
static bool walk_path(struct walk *walk, struct place *place, const char *path)
{
    if (!*path) {
        return false;
    }
    if (*path == '/') {
        *place = walk->root;
    }
    /* An empty name counts as ".", so a final slash asks for a directory. */
    for (struct name name = {.text = path};; name.text += name.length + 1) {
        name.length = strcspn(name.text, "/");
        if (!S_ISDIR(place->file.mode) || !walk_name(walk, place, name) || walk->peek.error) {
            return false;
        }
        if (!name.text[name.length]) {
            return true;
        }
    }
}

static struct place task_place(struct peek *peek, gva_t fs, enum part mount, enum part dentry)
{
    return place_at(peek, peek_container(peek, peek_get(peek, fs, mount), PART_MOUNT_PUBLIC),
                    peek_get(peek, fs, dentry));
}

struct error *content_find_path(const struct content *content, gva_t task, const char *path,
                                struct content_file *file, bool *exists)
{
    struct walk walk = {.peek.content = content};
    struct peek *peek = &walk.peek;
    gva_t fs = peek_get(peek, task, PART_TASK_FS);
    if (!fs) {
        peek_fail(peek, "the process is ending, and has no root directory any more");
    }
    walk.root = task_place(peek, fs, PART_FS_ROOT_MOUNT, PART_FS_ROOT_DENTRY);
    struct place place = task_place(peek, fs, PART_FS_WORKING_MOUNT, PART_FS_WORKING_DENTRY);
    *exists = walk_path(&walk, &place, path);
    if (*exists) {
        *file = place.file.inode ? place.file : inode_prefer_cached(peek, place.file);
        inode_check_regular(peek, file);
    }
    return peek->error;
}
