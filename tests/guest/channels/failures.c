/* Calls that move data, and then report failure. */
#include "channels.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

static void by_sendfile_with_fixed_offset(void)
{
    off_t *offset = (off_t *)map(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    expect_failure(sendfile(writing_end, open_source(), offset, SIZE));
}

static void by_sendmmsg_with_fixed_length(void)
{
    load();
    struct mmsghdr *message =
        (struct mmsghdr *)map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    message->msg_hdr = (struct msghdr){.msg_iov = &vector, .msg_iovlen = 1};
    CHECK(mprotect(message, PAGE, PROT_READ));
    expect_failure(sendmmsg(writing_end, message, 1, 0));
}

static void by_mprotect_up_to_hole(void)
{
    region = (char *)CHECK(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, writing_end, 0));
    CHECK(munmap(region + PAGE, PAGE));
    expect_failure(mprotect(region, 2 * PAGE, PROT_READ | PROT_WRITE));
    by_memory();
}

static void to_faulting_read(void)
{
    char *buffer = map_short_buffer();
    expect_failure(read(reading_end, buffer, SIZE));
    memcpy(data, buffer, SIZE / 2);
}

static void to_recvfrom_with_bad_length(void)
{
    socklen_t length = -1;
    expect_failure(recvfrom(reading_end, data, SIZE, 0, (struct sockaddr *)&address, &length));
}

const struct scenario failure_scenarios[] = {
    SCENARIO(file, sendfile_with_fixed_offset, read, SENDER_FIRST),
    SCENARIO(unix_datagrams, sendmmsg_with_fixed_length, read, SENDER_FIRST),
    SCENARIO(file, mprotect_up_to_hole, read, SENDER_FIRST),
    SCENARIO(pipe, write, faulting_read, SENDER_FIRST),
    SCENARIO(unix_datagrams, write, recvfrom_with_bad_length, SENDER_FIRST),
    {0},
};
