/* Overlayfs. Data enters by one layer or by the merged view, and leaves by another. */
#include "channels.h"

#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>

static char root[] = "/tmp/overlay-XXXXXX";

static void merge(void)
{
    CHECK(mount("none", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work"));
}

static void use_layers(void)
{
    CHECK(mkdtemp(root) ? chdir(root) : -1);
    CHECK(mkdir("lower", 0700));
    CHECK(mkdir("upper", 0700));
    CHECK(mkdir("work", 0700));
    CHECK(mkdir("merged", 0700));
    writing_end = CHECK(open("lower/file", O_RDWR | O_CREAT, 0700));
    CHECK(ftruncate(writing_end, SIZE));
}

static void use_merged(void)
{
    use_layers();
    merge();
    writing_end = CHECK(open("merged/new", O_RDWR | O_CREAT, 0600));
    CHECK(ftruncate(writing_end, SIZE));
    reading_end = CHECK(open("upper/new", O_RDONLY));
}

static void by_lower_symlink(void)
{
    load();
    CHECK(symlink(data, "lower/link"));
}

/* Has a file copied up without writing it. */
static void by_touching(void)
{
    load();
    merge();
    CHECK(chmod("merged/file", 0600));
}

static void to_copying_up(void)
{
    merge();
    CHECK(chmod("merged/file", 0600));
}

static void to_upper(void)
{
    reading_end = CHECK(open("upper/file", O_RDONLY));
    to_read();
}

static void to_copy(void)
{
    to_copying_up();
    to_upper();
}

static void to_copied_attribute(void)
{
    to_copying_up();
    CHECK(getxattr("upper/file", ATTRIBUTE, data, SIZE));
}

static void to_merged_attribute(void)
{
    merge();
    CHECK(getxattr("merged/file", ATTRIBUTE, data, SIZE));
}

static void to_labelling(void)
{
    merge();
    CHECK(setxattr("merged/file", "user.label", data, SIZE, 0));
}

static void to_copying_link(void)
{
    merge();
    CHECK(lchown("merged/link", 1, 1));
}

static void to_copied_link(void)
{
    to_copying_link();
    CHECK(readlink("upper/link", data, SIZE));
}

static void to_merged_link(void)
{
    merge();
    CHECK(readlink("merged/link", data, SIZE));
}

static void to_merged_mapping(void)
{
    merge();
    reading_end = CHECK(open("merged/file", O_RDONLY));
    to_mapping();
}

static void to_merged_splice(void)
{
    merge();
    reading_end = CHECK(open("merged/file", O_RDONLY));
    to_splice();
}

const struct scenario overlay_scenarios[] = {
    SCENARIO(layers, write, copy, SENDER_FIRST),
    SCENARIO(layers, write, merged_mapping, SENDER_FIRST),
    SCENARIO(layers, write, merged_splice, SENDER_FIRST),
    SCENARIO(layers, fsetxattr, copied_attribute, SENDER_FIRST),
    SCENARIO(layers, fsetxattr, merged_attribute, SENDER_FIRST),
    SCENARIO(layers, lower_symlink, copied_link, SENDER_FIRST),
    SCENARIO(layers, lower_symlink, merged_link, SENDER_FIRST),
    SCENARIO(merged, shared_mapping, read, SENDER_FIRST),
    SCENARIO(merged, sendfile, read, SENDER_FIRST),

    CONTROL(layers, write, copying_up, SENDER_FIRST),
    CONTROL(layers, write, labelling, SENDER_FIRST),
    CONTROL(layers, fsetxattr, labelling, SENDER_FIRST),
    CONTROL(layers, lower_symlink, copying_link, SENDER_FIRST),
    CONTROL(layers, touching, upper, SENDER_FIRST),
    {0},
};
