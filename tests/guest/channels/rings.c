/* io_uring. */
#include "channels.h"

#include <errno.h>
#include <linux/io_uring.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define FIXED_DESCRIPTOR 100
#define OPERATION_READ_MULTISHOT 49

static int ring;
static struct io_uring_params layout;
static char *queues;
static struct io_uring_sqe *entries;

static void open_ring(unsigned flags)
{
    layout.flags = flags;
    ring = CHECK(syscall(SYS_io_uring_setup, 4, &layout));
    int protection = PROT_READ | PROT_WRITE;
    queues = (char *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQ_RING));
    entries = (void *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQES));
}

static volatile unsigned *ring_word(unsigned offset)
{
    return (unsigned *)(queues + offset);
}

/* Returns the result. The array of indexes stays zero, so the first entry serves every request. */
static int submit(struct io_uring_sqe request)
{
    if (!queues) {
        open_ring(0);
    }
    entries[0] = request;
    __sync_synchronize();
    ++*ring_word(layout.sq_off.tail);
    unsigned head = *ring_word(layout.cq_off.head);
    for (unsigned count = 1; *ring_word(layout.cq_off.tail) == head; count = 0) {
        CHECK(syscall(SYS_io_uring_enter, ring, count, 1,
                      IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP, NULL, 0));
    }
    ++*ring_word(layout.cq_off.head);
    return ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))[head].res;
}

static void perform(struct io_uring_sqe request)
{
    int result = submit(request);
    if (result < 0) {
        errno = -result;
        err(1, "io_uring operation %d", request.opcode);
    }
}

static struct io_uring_sqe request_for(int operation, int descriptor, const void *buffer,
                                       unsigned size)
{
    return (struct io_uring_sqe){
        .opcode = operation, .fd = descriptor, .addr = (uintptr_t)buffer, .len = size};
}

static void perform_with(int flags, struct io_uring_sqe request)
{
    request.flags = flags;
    perform(request);
}

static void register_with_ring(int operation, const void *item)
{
    CHECK(syscall(SYS_io_uring_register, ring, operation, item, 1));
}

static void perform_fixed(int operation, int descriptor)
{
    open_ring(0);
    register_with_ring(IORING_REGISTER_BUFFERS, &vector);
    register_with_ring(IORING_REGISTER_FILES, &descriptor);
    CHECK(close(descriptor));
    perform_with(IOSQE_FIXED_FILE, request_for(operation, 0, data, SIZE));
}

static void perform_message(int operation, int descriptor)
{
    struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1};
    if (operation != IORING_OP_RECVMSG && address_size) {
        header.msg_name = &address;
        header.msg_namelen = address_size;
    }
    perform(request_for(operation, descriptor, &header, 1));
}

static void perform_splice(int operation, int from, int to)
{
    struct io_uring_sqe request = request_for(operation, to, NULL, SIZE);
    request.splice_fd_in = from;
    if (operation == IORING_OP_SPLICE) {
        request.off = request.splice_off_in = -1;
    }
    perform(request);
}

static void perform_attribute(int operation, int descriptor)
{
    struct io_uring_sqe request = request_for(operation, descriptor, ATTRIBUTE, SIZE);
    request.addr2 = (uintptr_t)data;
    perform(request);
}

/* The kernel picks one of two buffers, the first of which is `data`. */
static int submit_multishot(struct io_uring_sqe request)
{
    perform(request_for(IORING_OP_PROVIDE_BUFFERS, 2, data, SIZE));
    request.flags = IOSQE_BUFFER_SELECT;
    return submit(request);
}

static void offer_ring(void)
{
    open_ring(0);
    CHECK(dup2(ring, FIXED_DESCRIPTOR));
    to_signal();
}

static void by_ring_write(void)
{
    load();
    perform(request_for(IORING_OP_WRITE, writing_end, data, SIZE));
}

static void by_ring_writev(void)
{
    load();
    perform(request_for(IORING_OP_WRITEV, writing_end, &vector, 1));
}

static void by_ring_page(void)
{
    load();
    perform(request_for(IORING_OP_WRITE, writing_end, data, PAGE));
}

static void by_ring_fixed(void)
{
    load();
    perform_fixed(IORING_OP_WRITE_FIXED, writing_end);
}

static void by_ring_worker(void)
{
    load();
    perform_with(IOSQE_ASYNC, request_for(IORING_OP_WRITE, writing_end, data, SIZE));
}

static void by_ring_poller(void)
{
    open_ring(IORING_SETUP_SQPOLL);
    by_ring_write();
}

static void by_ring_send(void)
{
    load();
    perform(request_for(IORING_OP_SEND, writing_end, data, SIZE));
}

static void by_ring_sendmsg(void)
{
    load();
    perform_message(IORING_OP_SENDMSG, writing_end);
}

static void by_ring_attribute(void)
{
    load();
    perform_attribute(IORING_OP_FSETXATTR, writing_end);
}

static void by_ring_send_zc(void)
{
    load();
    perform(request_for(IORING_OP_SEND_ZC, writing_end, data, SIZE));
}

static void by_ring_sendmsg_zc(void)
{
    load();
    perform_message(IORING_OP_SENDMSG_ZC, writing_end);
}

static void by_ring_symlink(void)
{
    load();
    struct io_uring_sqe request = request_for(IORING_OP_SYMLINKAT, AT_FDCWD, data, 0);
    request.addr2 = (uintptr_t) "medium";
    perform(request);
}

static void by_ring_splice(void)
{
    perform_splice(IORING_OP_SPLICE, open_source(), writing_end);
}

/* Lends its memory to the receiver's ring, which it neither maps nor enters. */
static void by_foreign_buffer(void)
{
    ring = take_descriptor(FIXED_DESCRIPTOR);
    load();
    register_with_ring(IORING_REGISTER_BUFFERS, &vector);
    wake_peer();
}

static void by_ring_message(void)
{
    load();
    int target = take_descriptor(FIXED_DESCRIPTOR);
    for (size_t i = 0; i < 3; i++) {
        struct io_uring_sqe request = request_for(IORING_OP_MSG_RING, target, NULL, 0);
        memcpy(&request.off, data + i * sizeof(request.off), sizeof(request.off));
        perform(request);
    }
    wake_peer();
}

static void by_ring_failed_write(void)
{
    load();
    expect_failure(submit(request_for(IORING_OP_WRITE, reading_end, data, SIZE)));
}

static void by_ring_empty_write(void)
{
    by_writing_first();
    perform(request_for(IORING_OP_WRITE, writing_end, data, 0));
}

static void by_ring_empty_read(void)
{
    struct io_uring_sqe request = request_for(IORING_OP_READ, open_source(), data, SIZE);
    request.off = PAGE;
    perform(request);
    CHECK(write(writing_end, data, SIZE));
}

static void by_ring_writing_first(void)
{
    perform(request_for(IORING_OP_WRITE, writing_end, data, PAGE));
    load();
}

static void by_ring_failed_send(void)
{
    by_writing_first();
    expect_failure(submit(request_for(IORING_OP_SEND, writing_end, NULL, SIZE)));
}

static void to_ring_read(void)
{
    perform(request_for(IORING_OP_READ, reading_end, data, SIZE));
}

static void receive_with_fault(int operation)
{
    char *buffer = map_short_buffer();
    expect_failure(submit(request_for(operation, reading_end, buffer, SIZE)));
    memcpy(data, buffer, SIZE / 2);
}

static void to_ring_faulting_read(void)
{
    receive_with_fault(IORING_OP_READ);
}

static void to_ring_faulting_recv(void)
{
    receive_with_fault(IORING_OP_RECV);
}

static void to_ring_readv(void)
{
    perform(request_for(IORING_OP_READV, reading_end, &vector, 1));
}

static void to_ring_page(void)
{
    perform(request_for(IORING_OP_READ, reading_end, data, PAGE));
}

static void to_ring_fixed(void)
{
    perform_fixed(IORING_OP_READ_FIXED, reading_end);
}

static void to_ring_worker(void)
{
    perform_with(IOSQE_ASYNC, request_for(IORING_OP_READ, reading_end, data, SIZE));
}

static void to_ring_poller(void)
{
    open_ring(IORING_SETUP_SQPOLL);
    to_ring_read();
}

static void to_ring_recv(void)
{
    perform(request_for(IORING_OP_RECV, reading_end, data, SIZE));
}

static void to_ring_recvmsg(void)
{
    perform_message(IORING_OP_RECVMSG, reading_end);
}

static void to_ring_attribute(void)
{
    perform_attribute(IORING_OP_FGETXATTR, reading_end);
}

static void to_foreign_buffer(void)
{
    offer_ring();
    perform(request_for(IORING_OP_WRITE_FIXED, writing_end, data, SIZE));
    to_read();
}

static void to_ring_message(void)
{
    offer_ring();
    const struct io_uring_cqe *results = (void *)(queues + layout.cq_off.cqes);
    for (size_t i = 0; i < *ring_word(layout.cq_off.tail); i++) {
        memcpy(data + i * sizeof(results->user_data), &results[i].user_data,
               sizeof(results->user_data));
    }
}

static void to_ring_splice(void)
{
    int from = reading_end;
    use_pipe();
    perform_splice(IORING_OP_SPLICE, from, writing_end);
    to_read();
}

static void to_ring_tee(void)
{
    int from = reading_end;
    use_pipe();
    perform_splice(IORING_OP_TEE, from, writing_end);
    to_read();
}

static void to_ring_multishot_recv(void)
{
    struct io_uring_sqe request = request_for(IORING_OP_RECV, reading_end, NULL, 0);
    request.ioprio = IORING_RECV_MULTISHOT;
    if (submit_multishot(request) != SIZE) {
        errx(1, "a multishot receive failed");
    }
}

static void to_ring_multishot_read(void)
{
    if (submit_multishot(request_for(OPERATION_READ_MULTISHOT, reading_end, NULL, 0)) == -EINVAL) {
        dprintf(STDOUT_FILENO, "no multishot reads\n");
        to_ring_read();
    }
}

const struct scenario ring_scenarios[] = {
    SCENARIO(file, ring_write, ring_read, SENDER_FIRST),
    SCENARIO(file, ring_writev, ring_readv, SENDER_FIRST),
    SCENARIO(file, ring_fixed, ring_fixed, SENDER_FIRST),
    SCENARIO(file, ring_worker, ring_worker, SENDER_FIRST),
    SCENARIO(file, ring_poller, ring_poller, SENDER_FIRST),
    SCENARIO(file, ring_attribute, ring_attribute, SENDER_FIRST),
    SCENARIO(nothing, ring_symlink, readlink, SENDER_FIRST),
    SCENARIO(direct_file, ring_page, ring_page, SENDER_FIRST),
    SCENARIO(pipe, ring_write, ring_read, RECEIVER_FIRST),
    SCENARIO(pipe, ring_worker, ring_worker, RECEIVER_FIRST),
    SCENARIO(pipe, ring_poller, ring_poller, RECEIVER_FIRST),
    SCENARIO(pipe, ring_splice, ring_tee, RECEIVER_FIRST),
    SCENARIO(pipe, write, ring_multishot_read, RECEIVER_FIRST),
    SCENARIO(pipe, foreign_buffer, foreign_buffer, RECEIVER_FIRST),
    SCENARIO(nothing, ring_message, ring_message, RECEIVER_FIRST),
    SCENARIO(unix_stream, ring_send, ring_recv, RECEIVER_FIRST),
    SCENARIO(unix_stream, write, ring_multishot_recv, RECEIVER_FIRST),
    SCENARIO(unix_datagrams, ring_write, ring_recv, SENDER_FIRST),
    SCENARIO(udp, ring_sendmsg, ring_recvmsg, RECEIVER_FIRST),
    SCENARIO(udp, ring_sendmsg_zc, ring_read, SENDER_FIRST),
    SCENARIO(tcp, ring_send_zc, ring_splice, RECEIVER_FIRST),

    SCENARIO(pipe, write, ring_faulting_read, SENDER_FIRST),
    SCENARIO(unix_stream, write, ring_faulting_recv, SENDER_FIRST),
    CONTROL(file, ring_failed_write, ring_read, SENDER_FIRST),
    CONTROL(file, ring_empty_read, ring_read, SENDER_FIRST),
    CONTROL(pipe, ring_empty_write, ring_read, SENDER_FIRST),
    CONTROL(unix_stream, ring_failed_send, ring_recv, SENDER_FIRST),
    CONTROL(direct_file, ring_writing_first, ring_page, SENDER_FIRST),
    {0},
};
