/*
 * unfollowed FILE
 *
 * Passes on FILE's content in ways that the tracer does not follow, each in a process of its
 * own, and prints "gap NAME PID" for the process that did it.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/io_uring.h>
#include <linux/keyctl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE 16
#define PAGE 4096
#define CHECK(call) check((long)(call), #call)

static const char *path;
static char data[SIZE];

static long check(long result, const char *call)
{
    if (result == -1) {
        err(1, "%s", call);
    }
    return result;
}

static void load(void)
{
    CHECK(read(CHECK(open(path, O_RDONLY)), data, SIZE));
}

static void by_key(void)
{
    load();
    CHECK(syscall(SYS_add_key, "user", "loot", data, SIZE, KEY_SPEC_PROCESS_KEYRING));
}

static void by_eventfd(void)
{
    load();
    CHECK(write(CHECK(eventfd(0, 0)), data, sizeof(eventfd_t)));
}

static void by_sigqueue(void)
{
    load();
    CHECK(sigqueue(getpid(), SIGURG, (union sigval){.sival_int = data[0]}));
}

static void by_kmsg(void)
{
    load();
    CHECK(write(CHECK(open("/dev/kmsg", O_WRONLY)), data, SIZE));
}

static void by_ring_command(void)
{
    load();
    struct io_uring_params layout = {0};
    int ring = CHECK(syscall(SYS_io_uring_setup, 1, &layout));
    int protection = PROT_READ | PROT_WRITE;
    char *queue = (char *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQ_RING));
    struct io_uring_sqe *request =
        (void *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQES));
    *request = (struct io_uring_sqe){
        .opcode = IORING_OP_URING_CMD,
        .fd = CHECK(open("/dev/null", O_RDWR)),
        .addr = (unsigned long)data,
        .len = SIZE,
    };
    *(unsigned *)(queue + layout.sq_off.tail) = 1;
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0));
}

/* Every call that is not followed comes before the file is read. */
static void by_earlier_mapping(void)
{
    union bpf_attr array = {
        .map_type = BPF_MAP_TYPE_ARRAY,
        .key_size = sizeof(int),
        .value_size = SIZE,
        .max_entries = 1,
        .map_flags = BPF_F_MMAPABLE,
    };
    int fd = CHECK(syscall(SYS_bpf, BPF_MAP_CREATE, &array, sizeof(array)));
    void *value = (void *)CHECK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    load();
    memcpy(value, data, SIZE);
}

#define METHOD(name)     \
    {                    \
#name, by_##name \
    }

static const struct {
    const char *name;
    void (*run)(void);
} methods[] = {
    METHOD(key),  METHOD(eventfd),      METHOD(sigqueue),
    METHOD(kmsg), METHOD(ring_command), METHOD(earlier_mapping),
};

int main(int argc, char **argv)
{
    if (argc != 2) {
        errx(2, "usage: unfollowed FILE");
    }
    path = argv[1];
    for (size_t i = 0; i < sizeof(methods) / sizeof(methods[0]); i++) {
        pid_t pid = CHECK(fork());
        if (pid == 0) {
            methods[i].run();
            _exit(0);
        }
        int status;
        CHECK(waitpid(pid, &status, 0));
        if (status != 0) {
            errx(1, "%s failed", methods[i].name);
        }
        dprintf(STDOUT_FILENO, "gap %s %d\n", methods[i].name, pid);
    }
    return 0;
}
