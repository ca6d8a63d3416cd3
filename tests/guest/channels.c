/*
 * channels SECRET PLAIN DIRECTORY
 *
 * Passes each of two files from one process to another by every means that the tracer follows.
 * The receiver stores what it got as DIRECTORY/NAME.secret or DIRECTORY/NAME.plain, so the content
 * of those files says where the secret really went. This process itself reads neither file.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define SIZE 64
#define PAGE 4096
#define LARGE (256 * 1024)
#define CHECK(call) check((long)(call), #call)

static const char *source_path;
static char output_path[256];
static char data[LARGE];
static struct iovec vector = {data, SIZE};
static int reading_end;
static int writing_end;
static char *region;
static struct sockaddr_storage address;
static socklen_t address_size;

static long check(long result, const char *call)
{
    if (result == -1) {
        err(1, "%s: %s", output_path, call);
    }
    return result;
}

static int open_source(void)
{
    return CHECK(open(source_path, O_RDONLY));
}

static void load(void)
{
    CHECK(read(open_source(), data, SIZE));
}

static void store(void)
{
    CHECK(write(CHECK(creat(output_path, 0644)), data, SIZE));
}

/* Media. Each sets up the two ends. */

static void use_file(void)
{
    writing_end = CHECK(open("medium", O_RDWR | O_CREAT | O_EXCL, 0600));
    reading_end = CHECK(open("medium", O_RDONLY));
    CHECK(ftruncate(writing_end, PAGE));
    CHECK(unlink("medium"));
}

static void use_memfd(void)
{
    reading_end = writing_end = CHECK(memfd_create("medium", 0));
}

static void use_zero(void)
{
    reading_end = writing_end = CHECK(open("/dev/zero", O_RDWR));
}

static void use_pipe(void)
{
    int ends[2];
    CHECK(pipe(ends));
    reading_end = ends[0];
    writing_end = ends[1];
}

static void use_fifo(void)
{
    CHECK(mkfifo("medium", 0600));
    writing_end = CHECK(open("medium", O_RDWR));
    reading_end = CHECK(open("medium", O_RDONLY));
    CHECK(unlink("medium"));
}

static void use_pair(int type)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, type, 0, ends));
    reading_end = ends[0];
    writing_end = ends[1];
}

static void use_unix_stream(void)
{
    use_pair(SOCK_STREAM);
}

static void use_unix_packets(void)
{
    use_pair(SOCK_SEQPACKET);
}

static void use_unix_datagrams(void)
{
    use_pair(SOCK_DGRAM);
}

/* The kernel picks the port or the abstract name. IPv6 listens for IPv4 too. */
static void use_address(int family, int type)
{
    address = (struct sockaddr_storage){.ss_family = family};
    reading_end = CHECK(socket(family, type, 0));
    writing_end = CHECK(socket(family, type, 0));
    CHECK(bind(reading_end, (struct sockaddr *)&address,
               family == AF_UNIX ? sizeof(sa_family_t) : sizeof(struct sockaddr_in6)));
    address_size = sizeof(address);
    CHECK(getsockname(reading_end, (struct sockaddr *)&address, &address_size));
    if (type == SOCK_STREAM) {
        CHECK(listen(reading_end, 1));
    }
}

static void use_unix_name(void)
{
    use_address(AF_UNIX, SOCK_DGRAM);
}

static void use_unix_listener(void)
{
    use_address(AF_UNIX, SOCK_STREAM);
}

static void use_udp(void)
{
    use_address(AF_INET, SOCK_DGRAM);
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

static void use_tcp_listener(void)
{
    use_address(AF_INET, SOCK_STREAM);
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

static void use_tcp(void)
{
    use_tcp_listener();
    CHECK(connect(writing_end, (struct sockaddr *)&address, address_size));
    reading_end = CHECK(accept(reading_end, NULL, NULL));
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

static char *map(int protection, int flags, int fd)
{
    return (char *)CHECK(mmap(NULL, PAGE, protection, flags, fd, 0));
}

static void use_shared_memory(void)
{
    region = map(PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void use_private_memory(void)
{
    region = map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void use_segment(void)
{
    reading_end = writing_end = CHECK(shmget(IPC_PRIVATE, PAGE, 0600));
}

/* Senders. */

static void by_write(void)
{
    load();
    CHECK(write(writing_end, data, SIZE));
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

static void by_sendfile(void)
{
    CHECK(sendfile(writing_end, open_source(), NULL, SIZE));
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

static void by_copy_file_range(void)
{
    CHECK(copy_file_range(open_source(), NULL, writing_end, NULL, SIZE, 0));
}

/* More than a pipe holds, so the call is still in progress when the receiver is done. */
static void by_blocking_write(void)
{
    load();
    CHECK(write(writing_end, data, LARGE));
}

static void by_mapped_source(void)
{
    CHECK(write(writing_end, map(PROT_READ, MAP_PRIVATE, open_source()), SIZE));
}

static void *load_in_thread(void *unused)
{
    load();
    return unused;
}

static void by_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, load_in_thread, NULL);
    pthread_join(thread, NULL);
    CHECK(write(writing_end, data, SIZE));
}

static void by_vfork(void)
{
    if (CHECK(vfork()) == 0) { /* NOLINT: sharing the parent's memory is the point */
        load();                /* NOLINT */
        _exit(0);
    }
    CHECK(write(writing_end, data, SIZE));
}

static void by_child(void)
{
    load();
    if (CHECK(fork()) == 0) {
        _exit(write(writing_end, data, SIZE) != SIZE);
    }
    wait(NULL);
}

static void by_arguments(void)
{
    load();
    CHECK(dup2(writing_end, STDOUT_FILENO));
    CHECK(execl("/bin/echo", "echo", data, NULL));
}

static void by_memory(void)
{
    load();
    memcpy(region, data, SIZE);
}

static void by_shared_mapping(void)
{
    region = map(PROT_READ | PROT_WRITE, MAP_SHARED, writing_end);
    by_memory();
}

static void by_mprotect(void)
{
    region = map(PROT_READ, MAP_SHARED, writing_end);
    CHECK(mprotect(region, PAGE, PROT_READ | PROT_WRITE));
    by_memory();
}

static void by_mremap(void)
{
    char *place = map(PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    char *old = map(PROT_READ | PROT_WRITE, MAP_SHARED, writing_end);
    region = (char *)CHECK(mremap(old, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place));
    CHECK(munmap(old, PAGE));
    by_memory();
}

static void by_segment(void)
{
    region = (char *)CHECK(shmat(writing_end, NULL, 0));
    by_memory();
}

/* Senders that hold the data and do not pass it on. */

static void by_private_mapping(void)
{
    region = map(PROT_READ | PROT_WRITE, MAP_PRIVATE, writing_end);
    by_memory();
}

static void by_read_only_mapping(void)
{
    map(PROT_READ, MAP_SHARED, writing_end);
    load();
}

static void by_unmapping_first(void)
{
    CHECK(munmap(map(PROT_READ | PROT_WRITE, MAP_SHARED, writing_end), PAGE));
    load();
}

static void by_writing_first(void)
{
    CHECK(write(writing_end, data, SIZE));
    load();
}

static void by_empty_write(void)
{
    by_writing_first();
    CHECK(write(writing_end, data, 0));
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

/* The parent resumes, and reads, while the child is still inside execve. */
static void by_spawning_first(void)
{
    int source = open_source();
    CHECK(dup2(writing_end, STDOUT_FILENO));
    if (posix_spawn(NULL, "/bin/echo", NULL, NULL, (char *[]){"echo", NULL}, NULL) != 0) {
        errx(1, "cannot start echo");
    }
    CHECK(read(source, data, SIZE));
    wait(NULL);
}

static void by_other_direction(void)
{
    by_writing_first();
    CHECK(write(reading_end, data, SIZE));
}

/* Receivers. */

static void to_read(void)
{
    CHECK(read(reading_end, data, SIZE));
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

static void to_splice(void)
{
    int from = reading_end;
    use_pipe();
    CHECK(splice(from, NULL, writing_end, NULL, SIZE, 0));
    to_read();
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

static void to_memory(void)
{
    memcpy(data, region, SIZE);
}

static void to_segment(void)
{
    region = (char *)CHECK(shmat(reading_end, NULL, SHM_RDONLY));
    to_memory();
}

/* Maps the file before the data is in it. */
static void to_early_mapping(void)
{
    region = map(PROT_READ, MAP_PRIVATE, reading_end);
    while (!*(volatile char *)region) {
        usleep(1000);
    }
    to_memory();
}

enum order {
    SENDER_FIRST,   /* it has exited before the receiver starts */
    RECEIVER_FIRST, /* it is asleep in its call before the sender starts */
    OVERLAPPING,    /* the sender is asleep in its call while the receiver runs */
};

struct scenario {
    const char *name;
    void (*set_up)(void);
    void (*send)(void);
    void (*receive)(void);
    enum order order;
};

#define SCENARIO(medium, sender, receiver, order)                                          \
    {                                                                                      \
#medium "-" #sender "-" #receiver, use_##medium, by_##sender, to_##receiver, order \
    }

static const struct scenario scenarios[] = {
    SCENARIO(file, write, read, SENDER_FIRST),
    SCENARIO(file, writev, readv, SENDER_FIRST),
    SCENARIO(file, pwrite, pread, SENDER_FIRST),
    SCENARIO(file, pwritev, preadv, SENDER_FIRST),
    SCENARIO(file, pwritev2, preadv2, SENDER_FIRST),
    SCENARIO(file, sendfile, splice, SENDER_FIRST),
    SCENARIO(file, copy_file_range, read, SENDER_FIRST),
    SCENARIO(file, mapped_source, read, SENDER_FIRST),
    SCENARIO(file, shared_mapping, read, SENDER_FIRST),
    SCENARIO(file, mprotect, read, SENDER_FIRST),
    SCENARIO(file, mremap, read, SENDER_FIRST),
    SCENARIO(file, write, early_mapping, RECEIVER_FIRST),
    SCENARIO(file, thread, read, SENDER_FIRST),
    SCENARIO(file, vfork, read, SENDER_FIRST),
    SCENARIO(file, child, read, SENDER_FIRST),
    SCENARIO(file, arguments, read, SENDER_FIRST),
    SCENARIO(memfd, write, pread, SENDER_FIRST),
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
    SCENARIO(shared_memory, memory, memory, SENDER_FIRST),
    SCENARIO(segment, segment, segment, SENDER_FIRST),

    /* Nothing of the source arrives in these. */
    SCENARIO(udp_outward, sendto, nothing, SENDER_FIRST),
    SCENARIO(zero, write, read, SENDER_FIRST),
    SCENARIO(private_memory, memory, memory, SENDER_FIRST),
    SCENARIO(file, private_mapping, read, SENDER_FIRST),
    SCENARIO(file, read_only_mapping, read, SENDER_FIRST),
    SCENARIO(file, unmapping_first, read, SENDER_FIRST),
    SCENARIO(file, failed_write, read, SENDER_FIRST),
    SCENARIO(file, empty_read, read, SENDER_FIRST),
    SCENARIO(file, failed_exec, read, SENDER_FIRST),
    SCENARIO(file, spawning_first, read, SENDER_FIRST),
    SCENARIO(pipe, writing_first, read, SENDER_FIRST),
    SCENARIO(pipe, empty_write, read, SENDER_FIRST),
    SCENARIO(unix_stream, other_direction, read, SENDER_FIRST),
    SCENARIO(tcp, other_direction, read, SENDER_FIRST),
    SCENARIO(terminal_input, other_direction, read, SENDER_FIRST),
};

static pid_t start(void (*action)(void), bool stores)
{
    pid_t pid = CHECK(fork());
    if (pid == 0) {
        action();
        if (stores) {
            store();
        }
        _exit(0);
    }
    return pid;
}

static void finish(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, 0));
    if (status != 0) {
        errx(1, "%s: wait status %d", output_path, status);
    }
}

static void await_sleep(pid_t pid)
{
    char path[SIZE];
    char status[SIZE] = "";
    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    int fd = CHECK(open(path, O_RDONLY));
    while (!strstr(status, ") S ") && !strstr(status, ") Z ")) {
        sched_yield();
        CHECK(pread(fd, status, sizeof(status) - 1, 0));
    }
}

static const struct scenario *current;

static void run_current(void)
{
    current->set_up();
    if (current->order == RECEIVER_FIRST) {
        pid_t receiver = start(current->receive, true);
        await_sleep(receiver);
        finish(start(current->send, false));
        finish(receiver);
        return;
    }
    pid_t sender = start(current->send, false);
    if (current->order == SENDER_FIRST) {
        finish(sender);
        finish(start(current->receive, true));
    } else {
        await_sleep(sender);
        finish(start(current->receive, true));
        kill(sender, SIGKILL);
        waitpid(sender, NULL, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        errx(2, "usage: channels SECRET PLAIN DIRECTORY");
    }
    CHECK(chdir(argv[3]));
    /* The plain file goes second, so it inherits inode numbers and kernel objects. */
    for (size_t i = 0; i < sizeof(scenarios) / sizeof(scenarios[0]); i++) {
        for (int plain = 0; plain <= 1; plain++) {
            current = &scenarios[i];
            source_path = argv[1 + plain];
            snprintf(output_path, sizeof(output_path), "%s.%s", current->name,
                     plain ? "plain" : "secret");
            finish(start(run_current, false));
        }
    }
    return 0;
}
