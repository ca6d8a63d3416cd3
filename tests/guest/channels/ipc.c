/* Pipes, sockets, terminals, message queues, and descriptors that change hands. */
#include "channels.h"

#include <arpa/inet.h>
#include <mqueue.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/stat.h>
#include <termios.h>

static struct {
    long type;
    char text[SIZE];
} message = {.type = 1};

static void pass_descriptor(int *descriptor, bool sends)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr header = {.msg_iov = &vector,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};
    memcpy(CMSG_DATA(&control.header), descriptor, sizeof(int));
    CHECK(sends ? sendmsg(writing_end, &header, 0) : recvmsg(reading_end, &header, 0));
    memcpy(descriptor, CMSG_DATA(&control.header), sizeof(int));
}

static void use_fifo(void)
{
    CHECK(mkfifo("medium", 0600));
    writing_end = CHECK(open("medium", O_RDWR));
    reading_end = CHECK(open("medium", O_RDONLY));
    CHECK(unlink("medium"));
}

static void use_unix_packets(void)
{
    use_pair(SOCK_SEQPACKET);
}

static void use_unix_name(void)
{
    use_address(AF_UNIX, SOCK_DGRAM);
}

static void use_unix_listener(void)
{
    use_address(AF_UNIX, SOCK_STREAM);
}

/* An address on the test guest's own link that nobody has. */
static void use_udp_outward(void)
{
    use_udp();
    struct sockaddr_in *destination = (struct sockaddr_in *)&address;
    destination->sin_addr.s_addr = inet_addr("10.0.2.99");
    destination->sin_port = htons(9);
}

static void use_udp6(void)
{
    use_address(AF_INET6, SOCK_DGRAM);
}

static void use_tcp6_listener(void)
{
    use_address(AF_INET6, SOCK_STREAM);
}

static void use_dual_listener(void)
{
    use_tcp6_listener();
    address.ss_family = AF_INET;
}

static void use_terminal_input(void)
{
    writing_end = CHECK(posix_openpt(O_RDWR | O_NOCTTY));
    CHECK(unlockpt(writing_end));
    reading_end = CHECK(open(ptsname(writing_end), O_RDWR | O_NOCTTY));
    struct termios mode;
    CHECK(tcgetattr(reading_end, &mode));
    cfmakeraw(&mode);
    CHECK(tcsetattr(reading_end, TCSANOW, &mode));
}

static void use_terminal_output(void)
{
    use_terminal_input();
    int master = writing_end;
    writing_end = reading_end;
    reading_end = master;
}

static void use_queue(void)
{
    reading_end = writing_end = CHECK(msgget(IPC_PRIVATE, 0600));
}

static void use_posix_queue(void)
{
    struct mq_attr limits = {.mq_maxmsg = 1, .mq_msgsize = SIZE};
    reading_end = writing_end = CHECK(mq_open("/medium", O_RDWR | O_CREAT | O_EXCL, 0600, &limits));
    CHECK(mq_unlink("/medium"));
}

static void by_sendto(void)
{
    load();
    CHECK(sendto(writing_end, data, SIZE, 0, (struct sockaddr *)&address, address_size));
}

static void by_sendmsg(void)
{
    load();
    CHECK(sendmsg(writing_end, &(struct msghdr){.msg_iov = &vector, .msg_iovlen = 1}, 0));
}

static void by_sendmmsg(void)
{
    load();
    CHECK(sendmmsg(writing_end, &(struct mmsghdr){{.msg_iov = &vector, .msg_iovlen = 1}, 0}, 1, 0));
}

static void by_connection(void)
{
    int fd = CHECK(socket(address.ss_family, SOCK_STREAM, 0));
    CHECK(connect(fd, (struct sockaddr *)&address, address_size));
    writing_end = fd;
    by_write();
}

static void by_splice(void)
{
    CHECK(splice(open_source(), NULL, writing_end, NULL, SIZE, 0));
}

static void by_vmsplice(void)
{
    load();
    CHECK(vmsplice(writing_end, &vector, 1, 0));
}

/* More than a pipe holds, so the call is still in progress when the receiver is done. */
static void by_blocking_write(void)
{
    load();
    CHECK(write(writing_end, data, LARGE));
}

static void by_empty_write(void)
{
    by_writing_first();
    CHECK(write(writing_end, data, 0));
}

static void by_other_direction(void)
{
    by_writing_first();
    CHECK(write(reading_end, data, SIZE));
}

static void by_rights(void)
{
    pass_descriptor(&(int){open_source()}, true);
}

static void by_keeping_open(void)
{
    CHECK(dup2(open_source(), STDIN_FILENO));
    pause();
}

static void by_msgsnd(void)
{
    load();
    memcpy(message.text, data, SIZE);
    CHECK(msgsnd(writing_end, &message, SIZE, 0));
}

static void by_other_queue(void)
{
    CHECK(msgsnd(writing_end, &message, SIZE, 0));
    use_queue();
    by_msgsnd();
}

static void by_full_queue(void)
{
    CHECK(msgsnd(writing_end, &message, SIZE, 0));
    struct msqid_ds state;
    CHECK(msgctl(writing_end, IPC_STAT, &state));
    state.msg_qbytes = SIZE;
    CHECK(msgctl(writing_end, IPC_SET, &state));
    load();
    memcpy(message.text, data, SIZE);
    expect_failure(msgsnd(writing_end, &message, SIZE, IPC_NOWAIT));
}

static void by_mq_send(void)
{
    load();
    CHECK(mq_send(writing_end, data, SIZE, 0));
}

static void to_recv(void)
{
    CHECK(recv(reading_end, data, SIZE, 0));
}

static void to_recvmsg(void)
{
    CHECK(recvmsg(reading_end, &(struct msghdr){.msg_iov = &vector, .msg_iovlen = 1}, 0));
}

static void to_recvmmsg(void)
{
    struct mmsghdr message = {{.msg_iov = &vector, .msg_iovlen = 1}, 0};
    CHECK(recvmmsg(reading_end, &message, 1, 0, NULL));
}

static void to_accept(void)
{
    reading_end = CHECK(accept(reading_end, NULL, NULL));
    to_read();
}

static void to_vmsplice(void)
{
    CHECK(vmsplice(reading_end, &vector, 1, 0));
}

static void to_tee(void)
{
    int from = reading_end;
    use_pipe();
    CHECK(tee(from, writing_end, SIZE, 0));
    to_read();
}

static void to_nothing(void)
{
}

static void to_unused_rights(void)
{
    pass_descriptor(&reading_end, false);
}

static void to_rights(void)
{
    to_unused_rights();
    to_read();
}

static void to_unused_pidfd(void)
{
    reading_end = take_descriptor(STDIN_FILENO);
}

static void to_pidfd(void)
{
    to_unused_pidfd();
    to_read();
}

static void to_msgrcv(void)
{
    CHECK(msgrcv(reading_end, &message, SIZE, 0, 0));
    memcpy(data, message.text, SIZE);
    CHECK(msgctl(reading_end, IPC_RMID, NULL));
}

static void to_mq_receive(void)
{
    CHECK(mq_receive(reading_end, data, SIZE, NULL));
}

const struct scenario ipc_scenarios[] = {
    SCENARIO(pipe, write, read, RECEIVER_FIRST),
    SCENARIO(pipe, splice, tee, RECEIVER_FIRST),
    SCENARIO(pipe, vmsplice, vmsplice, RECEIVER_FIRST),
    SCENARIO(pipe, blocking_write, read, OVERLAPPING),
    SCENARIO(fifo, write, splice, RECEIVER_FIRST),
    SCENARIO(unix_stream, sendmsg, recvmsg, RECEIVER_FIRST),
    SCENARIO(unix_stream, sendfile, recv, SENDER_FIRST),
    SCENARIO(unix_packets, write, read, RECEIVER_FIRST),
    SCENARIO(unix_datagrams, sendmmsg, recvmmsg, RECEIVER_FIRST),
    SCENARIO(unix_name, sendto, recv, RECEIVER_FIRST),
    SCENARIO(unix_listener, connection, accept, SENDER_FIRST),
    SCENARIO(udp, sendto, recv, RECEIVER_FIRST),
    SCENARIO(udp6, sendto, recvmsg, SENDER_FIRST),
    SCENARIO(tcp, write, read, RECEIVER_FIRST),
    SCENARIO(tcp, sendfile, splice, RECEIVER_FIRST),
    SCENARIO(tcp_listener, connection, accept, SENDER_FIRST),
    SCENARIO(tcp6_listener, connection, accept, RECEIVER_FIRST),
    SCENARIO(dual_listener, connection, accept, SENDER_FIRST),
    SCENARIO(terminal_input, write, read, RECEIVER_FIRST),
    SCENARIO(terminal_output, write, read, RECEIVER_FIRST),
    SCENARIO(unix_stream, rights, rights, SENDER_FIRST),
    SCENARIO(nothing, keeping_open, pidfd, OVERLAPPING),
    SCENARIO(queue, msgsnd, msgrcv, SENDER_FIRST),
    SCENARIO(queue, msgsnd, msgrcv, RECEIVER_FIRST),
    SCENARIO(posix_queue, mq_send, mq_receive, SENDER_FIRST),
    SCENARIO(posix_queue, mq_send, mq_receive, RECEIVER_FIRST),

    CONTROL(udp_outward, sendto, nothing, SENDER_FIRST),
    CONTROL(pipe, writing_first, read, SENDER_FIRST),
    CONTROL(pipe, empty_write, read, SENDER_FIRST),
    CONTROL(unix_stream, other_direction, read, SENDER_FIRST),
    CONTROL(tcp, other_direction, read, SENDER_FIRST),
    CONTROL(terminal_input, other_direction, read, SENDER_FIRST),
    CONTROL(unix_stream, rights, unused_rights, SENDER_FIRST),
    CONTROL(nothing, keeping_open, unused_pidfd, OVERLAPPING),
    CONTROL(queue, other_queue, msgrcv, SENDER_FIRST),
    CONTROL(queue, full_queue, msgrcv, SENDER_FIRST),
    CONTROL(posix_queue, mq_send, read, SENDER_FIRST),
    {0},
};
