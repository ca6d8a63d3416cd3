/* The media, senders and receivers that several families use. */
#include "channels.h"

#include <netinet/in.h>

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

char *map(int protection, int flags, int fd)
{
    return (char *)CHECK(mmap(NULL, PAGE, protection, flags, fd, 0));
}

char *map_short_buffer(void)
{
    char *pages = (char *)CHECK(
        mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE));
    return pages + PAGE - SIZE / 2;
}

void expect_failure(long result)
{
    if (result >= 0) {
        errx(1, "a call that should have failed gave %ld", result);
    }
}

void wake_peer(void)
{
    CHECK(kill(peer, SIGUSR1));
}

int take_descriptor(int descriptor)
{
    return CHECK(syscall(SYS_pidfd_getfd, CHECK(syscall(SYS_pidfd_open, peer, 0)), descriptor, 0));
}

void use_file(void)
{
    writing_end = CHECK(open("medium", O_RDWR | O_CREAT | O_EXCL, 0600));
    reading_end = CHECK(open("medium", O_RDONLY));
    CHECK(ftruncate(writing_end, PAGE));
    CHECK(unlink("medium"));
}

/* Requests to it end in an interrupt or in a worker of the kernel, after they were issued. */
void use_direct_file(void)
{
    use_file();
    CHECK(pwrite(writing_end, data, PAGE, 0));
    CHECK(fsync(writing_end));
    CHECK(fcntl(reading_end, F_SETFL, O_DIRECT));
    CHECK(fcntl(writing_end, F_SETFL, O_DIRECT));
}

void use_pipe(void)
{
    int ends[2];
    CHECK(pipe(ends));
    reading_end = ends[0];
    writing_end = ends[1];
}

void use_pair(int type)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, type, 0, ends));
    reading_end = ends[0];
    writing_end = ends[1];
}

void use_unix_stream(void)
{
    use_pair(SOCK_STREAM);
}

void use_unix_datagrams(void)
{
    use_pair(SOCK_DGRAM);
}

/* The kernel picks the port or the abstract name. IPv6 listens for IPv4 too. */
void use_address(int family, int type)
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

void use_udp(void)
{
    use_address(AF_INET, SOCK_DGRAM);
}

void use_tcp_listener(void)
{
    use_address(AF_INET, SOCK_STREAM);
}

void use_tcp(void)
{
    use_tcp_listener();
    CHECK(connect(writing_end, (struct sockaddr *)&address, address_size));
    reading_end = CHECK(accept(reading_end, NULL, NULL));
}

void use_nothing(void)
{
}

void by_write(void)
{
    load();
    CHECK(write(writing_end, data, SIZE));
}

void by_sendfile(void)
{
    CHECK(sendfile(writing_end, open_source(), NULL, SIZE));
}

void by_memory(void)
{
    load();
    memcpy(region, data, SIZE);
}

void by_shared_mapping(void)
{
    region = map(PROT_READ | PROT_WRITE, MAP_SHARED, writing_end);
    by_memory();
}

void by_writing_first(void)
{
    CHECK(write(writing_end, data, SIZE));
    load();
}

void by_fsetxattr(void)
{
    load();
    CHECK(fsetxattr(writing_end, ATTRIBUTE, data, SIZE, 0));
}

void to_readlink(void)
{
    CHECK(readlink("medium", data, SIZE));
    CHECK(unlink("medium"));
}

void to_read(void)
{
    CHECK(read(reading_end, data, SIZE));
}

void to_splice(void)
{
    int from = reading_end;
    use_pipe();
    CHECK(splice(from, NULL, writing_end, NULL, SIZE, 0));
    to_read();
}

void to_memory(void)
{
    memcpy(data, region, SIZE);
}

void to_signal(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    CHECK(sigwaitinfo(&signals, NULL));
}

void to_name(void)
{
    reading_end = CHECK(open("medium", O_RDONLY));
    CHECK(unlink("medium"));
    to_read();
}

void to_mapping(void)
{
    region = map(PROT_READ, MAP_SHARED, reading_end);
    to_memory();
}
