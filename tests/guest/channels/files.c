/* Reading and writing files. */
#include "channels.h"

#include <sys/mman.h>

static void use_memfd(void)
{
    reading_end = writing_end = CHECK(memfd_create("medium", 0));
}

static void use_zero(void)
{
    reading_end = writing_end = CHECK(open("/dev/zero", O_RDWR));
}

static void by_writev(void)
{
    load();
    CHECK(writev(writing_end, &vector, 1));
}

static void by_pwrite(void)
{
    load();
    CHECK(pwrite(writing_end, data, SIZE, 0));
}

static void by_pwritev(void)
{
    load();
    CHECK(pwritev(writing_end, &vector, 1, 0));
}

static void by_pwritev2(void)
{
    load();
    CHECK(pwritev2(writing_end, &vector, 1, 0, RWF_DSYNC));
}

static void by_copy_file_range(void)
{
    CHECK(copy_file_range(open_source(), NULL, writing_end, NULL, SIZE, 0));
}

static void by_failed_write(void)
{
    load();
    if (write(reading_end, data, SIZE) != -1) {
        errx(1, "wrote to a read-only descriptor");
    }
}

static void by_empty_read(void)
{
    CHECK(pread(open_source(), data, SIZE, LARGE));
    CHECK(write(writing_end, data, SIZE));
}

static void by_failed_exec(void)
{
    execl(source_path, source_path, NULL);
    CHECK(write(writing_end, data, SIZE));
}

static void by_linking_tmpfile(void)
{
    writing_end = CHECK(open(".", O_TMPFILE | O_WRONLY, 0600));
    by_write();
    CHECK(linkat(writing_end, "", AT_FDCWD, "medium", AT_EMPTY_PATH));
}

static void to_readv(void)
{
    CHECK(readv(reading_end, &vector, 1));
}

static void to_pread(void)
{
    CHECK(pread(reading_end, data, SIZE, 0));
}

static void to_preadv(void)
{
    CHECK(preadv(reading_end, &vector, 1, 0));
}

static void to_preadv2(void)
{
    CHECK(preadv2(reading_end, &vector, 1, 0, RWF_HIPRI));
}

const struct scenario files_scenarios[] = {
    SCENARIO(file, write, read, SENDER_FIRST),
    SCENARIO(file, writev, readv, SENDER_FIRST),
    SCENARIO(file, pwrite, pread, SENDER_FIRST),
    SCENARIO(file, pwritev, preadv, SENDER_FIRST),
    SCENARIO(file, pwritev2, preadv2, SENDER_FIRST),
    SCENARIO(file, sendfile, splice, SENDER_FIRST),
    SCENARIO(file, copy_file_range, read, SENDER_FIRST),
    SCENARIO(memfd, write, pread, SENDER_FIRST),
    SCENARIO(nothing, linking_tmpfile, name, SENDER_FIRST),

    CONTROL(zero, write, read, SENDER_FIRST),
    CONTROL(file, failed_write, read, SENDER_FIRST),
    CONTROL(file, empty_read, read, SENDER_FIRST),
    CONTROL(file, failed_exec, read, SENDER_FIRST),
    {0},
};
