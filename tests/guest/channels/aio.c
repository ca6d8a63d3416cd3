/* The kernel's AIO. */
#include "channels.h"

#include <linux/aio_abi.h>
#include <stdint.h>
#include <sys/syscall.h>

static long run_aio(int operation, int descriptor, const void *buffer, size_t size)
{
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = operation,
                           .aio_fildes = descriptor,
                           .aio_buf = (uintptr_t)buffer,
                           .aio_nbytes = size};
    struct io_event event;
    CHECK(syscall(SYS_io_setup, 1, &context));
    if (syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) != 1) {
        return -1;
    }
    CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL));
    return event.res < 0 ? -1 : event.res;
}

static void by_aio(void)
{
    load();
    CHECK(run_aio(IOCB_CMD_PWRITE, writing_end, data, PAGE));
}

static void by_aio_vector(void)
{
    load();
    CHECK(run_aio(IOCB_CMD_PWRITEV, writing_end, &vector, 1));
}

static void by_aio_writing_first(void)
{
    CHECK(run_aio(IOCB_CMD_PWRITE, writing_end, data, PAGE));
    load();
}

/* Direct writes must be aligned. */
static void by_aio_failed_write(void)
{
    load();
    expect_failure(run_aio(IOCB_CMD_PWRITE, writing_end, data + 1, SIZE));
}

static void to_aio(void)
{
    CHECK(run_aio(IOCB_CMD_PREAD, reading_end, data, PAGE));
}

static void to_aio_vector(void)
{
    CHECK(run_aio(IOCB_CMD_PREADV, reading_end, &vector, 1));
}

const struct scenario aio_scenarios[] = {
    SCENARIO(file, aio, aio, SENDER_FIRST),
    SCENARIO(file, aio_vector, aio_vector, SENDER_FIRST),
    SCENARIO(direct_file, aio, aio, SENDER_FIRST),

    CONTROL(direct_file, aio_writing_first, aio, SENDER_FIRST),
    CONTROL(direct_file, aio_failed_write, aio, SENDER_FIRST),
    {0},
};
