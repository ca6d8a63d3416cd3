/* Extended attributes, and the targets of symbolic links. */
#include "channels.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

static void use_directory(void)
{
    CHECK(mkdir("medium", 0700));
    reading_end = writing_end = CHECK(open("medium", O_RDONLY));
}

static void use_labelled_file(void)
{
    use_file();
    CHECK(fsetxattr(writing_end, "user.label", data, SIZE, 0));
}

static void by_failed_setxattr(void)
{
    load();
    expect_failure(fsetxattr(writing_end, "user.label", data, SIZE, XATTR_CREATE));
}

static void by_symlink(void)
{
    load();
    CHECK(symlink(data, "medium"));
}

/* Too long for the inode to hold. */
static void by_long_symlink(void)
{
    load();
    memset(data + strlen(data), 'x', SIZE);
    CHECK(symlink(data, "medium"));
}

static void by_linking_elsewhere(void)
{
    load();
    CHECK(symlink("/dev/zero", "medium"));
}

static void to_fgetxattr(void)
{
    CHECK(fgetxattr(reading_end, ATTRIBUTE, data, SIZE));
}

static void to_renamed_getxattr(void)
{
    CHECK(rename("medium", "moved"));
    CHECK(getxattr("moved", ATTRIBUTE, data, SIZE));
    CHECK(rmdir("moved"));
}

static void to_attribute_size(void)
{
    CHECK(fgetxattr(reading_end, ATTRIBUTE, NULL, 0));
    CHECK(flistxattr(reading_end, data, SIZE));
}

static void to_label(void)
{
    CHECK(fgetxattr(reading_end, "user.label", data, SIZE));
}

static void to_linked_readlink(void)
{
    CHECK(link("medium", "other"));
    CHECK(unlink("medium"));
    CHECK(rename("other", "medium"));
    to_readlink();
}

const struct scenario metadata_scenarios[] = {
    SCENARIO(file, fsetxattr, fgetxattr, SENDER_FIRST),
    SCENARIO(directory, fsetxattr, renamed_getxattr, SENDER_FIRST),
    SCENARIO(nothing, symlink, readlink, SENDER_FIRST),
    SCENARIO(nothing, long_symlink, linked_readlink, SENDER_FIRST),

    CONTROL(file, fsetxattr, read, SENDER_FIRST),
    CONTROL(file, fsetxattr, attribute_size, SENDER_FIRST),
    CONTROL(labelled_file, fsetxattr, label, SENDER_FIRST),
    CONTROL(labelled_file, write, label, SENDER_FIRST),
    CONTROL(labelled_file, failed_setxattr, label, SENDER_FIRST),
    CONTROL(nothing, linking_elsewhere, name, SENDER_FIRST),
    {0},
};
