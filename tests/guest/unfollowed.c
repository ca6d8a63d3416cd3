/*
 * unfollowed FILE
 *
 * Gets at FILE's content in each way that the tracer does not follow, each in a process of its
 * own, and prints "gap NAME PID" for the process that did it.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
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

/* Starts a child that holds the data, and waits until it has stopped. */
static pid_t start_holder(void)
{
    pid_t pid = CHECK(fork());
    if (pid == 0) {
        load();
        raise(SIGSTOP);
        _exit(0);
    }
    CHECK(waitpid(pid, NULL, WUNTRACED));
    return pid;
}

static void end_holder(pid_t pid)
{
    CHECK(kill(pid, SIGKILL));
    CHECK(waitpid(pid, NULL, 0));
}

static void by_setxattr(void)
{
    load();
    CHECK(fsetxattr(CHECK(creat("/tmp/attributes", 0600)), "trusted.loot", data, SIZE, 0));
}

static void by_msgsnd(void)
{
    load();
    struct {
        long type;
        char text[1];
    } message = {1, {data[0]}};
    CHECK(msgsnd(CHECK(msgget(IPC_PRIVATE, 0600)), &message, sizeof(message.text), 0));
}

static void by_symlink(void)
{
    load();
    unlink("/tmp/link");
    data[SIZE - 1] = '\0';
    CHECK(symlink(data, "/tmp/link"));
}

static void by_kmsg(void)
{
    load();
    CHECK(write(CHECK(open("/dev/kmsg", O_WRONLY)), data, SIZE));
}

static void by_aio(void)
{
    aio_context_t context = 0;
    struct iocb request = {
        .aio_lio_opcode = IOCB_CMD_PREAD,
        .aio_fildes = CHECK(open(path, O_RDONLY)),
        .aio_buf = (unsigned long)data,
        .aio_nbytes = SIZE,
    };
    CHECK(syscall(SYS_io_setup, 1, &context));
    CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}));
}

static void by_io_uring(void)
{
    struct io_uring_params layout = {0};
    int ring = CHECK(syscall(SYS_io_uring_setup, 1, &layout));
    int protection = PROT_READ | PROT_WRITE;
    char *queue = (char *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQ_RING));
    struct io_uring_sqe *request =
        (void *)CHECK(mmap(NULL, PAGE, protection, MAP_SHARED, ring, IORING_OFF_SQES));
    *request = (struct io_uring_sqe){
        .opcode = IORING_OP_READ,
        .fd = CHECK(open(path, O_RDONLY)),
        .addr = (unsigned long)data,
        .len = SIZE,
    };
    *(unsigned *)(queue + layout.sq_off.tail) = 1;
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0));
}

static void by_process_vm_readv(void)
{
    pid_t holder = start_holder();
    struct iovec vector = {data, SIZE};
    CHECK(process_vm_readv(holder, &vector, 1, &vector, 1, 0));
    end_holder(holder);
}

static void by_ptrace(void)
{
    pid_t holder = start_holder();
    CHECK(ptrace(PTRACE_ATTACH, holder, NULL, NULL));
    CHECK(waitpid(holder, NULL, 0));
    CHECK(ptrace(PTRACE_PEEKDATA, holder, data, NULL));
    end_holder(holder);
}

static void by_proc_mem(void)
{
    pid_t holder = start_holder();
    char name[PAGE];
    snprintf(name, sizeof(name), "/proc/%d/mem", holder);
    CHECK(pread(CHECK(open(name, O_RDONLY)), data, SIZE, (off_t)data));
    end_holder(holder);
}

#define METHOD(name)     \
    {                    \
#name, by_##name \
    }

static const struct {
    const char *name;
    void (*run)(void);
} methods[] = {
    METHOD(setxattr), METHOD(msgsnd),           METHOD(symlink), METHOD(kmsg),     METHOD(aio),
    METHOD(io_uring), METHOD(process_vm_readv), METHOD(ptrace),  METHOD(proc_mem),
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
