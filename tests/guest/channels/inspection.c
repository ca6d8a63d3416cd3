/* Looking into another process, and changing it. */
#include "channels.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define TAG_BYTE 0xa5
#define TAG_SIZE 32

static int open_peer(const char *name, int flags)
{
    char path[SIZE];
    snprintf(path, sizeof(path), "/proc/%d/%s", peer, name);
    return CHECK(open(path, flags));
}

static void attach(void)
{
    CHECK(ptrace(PTRACE_SEIZE, peer, NULL, NULL));
    CHECK(ptrace(PTRACE_INTERRUPT, peer, NULL, NULL));
    CHECK(waitpid(peer, NULL, __WALL));
}

static void by_holding(void)
{
    load();
    pause();
}

static void by_process_vm_writev(void)
{
    load();
    CHECK(process_vm_writev(peer, &vector, 1, &vector, 1, 0));
    wake_peer();
}

static void by_poke(void)
{
    load();
    attach();
    for (size_t i = 0; i < SIZE; i += sizeof(long)) {
        long word;
        memcpy(&word, data + i, sizeof(word));
        CHECK(ptrace(PTRACE_POKEDATA, peer, data + i, word));
    }
    wake_peer();
    CHECK(ptrace(PTRACE_DETACH, peer, NULL, NULL));
}

static void by_proc_mem(void)
{
    load();
    CHECK(pwrite(open_peer("mem", O_WRONLY), data, SIZE, (off_t)data));
    wake_peer();
}

static void by_showing_arguments(void)
{
    load();
    CHECK(execl("/proc/self/exe", "channels", "--pause", data, NULL));
}

static void by_showing_environment(void)
{
    load();
    CHECK(execle("/proc/self/exe", "channels", "--pause", NULL, (char *[]){data, NULL}));
}

/* A tag follows the data, by which the receiver finds it. */
static void by_core_dump(void)
{
    if (CHECK(fork()) == 0) {
        load();
        memset(data + SIZE, TAG_BYTE, TAG_SIZE);
        CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
        abort();
    }
    wait(NULL);
}

static void by_looking(void)
{
    load();
    CHECK(process_vm_readv(peer, &vector, 1, &vector, 1, 0));
    attach();
    CHECK(ptrace(PTRACE_PEEKDATA, peer, data, NULL));
    wake_peer();
    CHECK(ptrace(PTRACE_DETACH, peer, NULL, NULL));
}

static void to_process_vm_readv(void)
{
    CHECK(process_vm_readv(peer, &vector, 1, &vector, 1, 0));
}

static void to_peek(void)
{
    attach();
    for (size_t i = 0; i < SIZE; i += sizeof(long)) {
        CHECK(syscall(SYS_ptrace, PTRACE_PEEKDATA, peer, data + i, data + i));
    }
}

static void to_proc_mem(void)
{
    CHECK(pread(open_peer("mem", O_RDONLY), data, SIZE, (off_t)data));
}

static void to_cmdline(void)
{
    CHECK(read(open_peer("cmdline", O_RDONLY), data, SIZE));
}

static void to_environ(void)
{
    CHECK(read(open_peer("environ", O_RDONLY), data, SIZE));
}

static void to_status(void)
{
    CHECK(read(open_peer("status", O_RDONLY), data, SIZE));
}

static void to_core(void)
{
    int core = CHECK(open("core", O_RDONLY));
    CHECK(unlink("core"));
    size_t size = CHECK(lseek(core, 0, SEEK_END));
    const char *dump = (char *)CHECK(mmap(NULL, size, PROT_READ, MAP_PRIVATE, core, 0));
    memset(data, TAG_BYTE, TAG_SIZE);
    for (size_t page = 0; page < size; page += PAGE) {
        if (memcmp(dump + page + SIZE, data, TAG_SIZE) == 0) {
            memcpy(data, dump + page, SIZE);
            return;
        }
    }
    errx(1, "the core dump lacks the data");
}

static void to_control(void)
{
    attach();
    CHECK(ptrace(PTRACE_POKEDATA, peer, data, NULL));
    CHECK(ptrace(PTRACE_CONT, peer, NULL, NULL));
}

static void to_failed_looks(void)
{
    expect_failure(process_vm_readv(peer, &vector, 1, &(struct iovec){NULL, SIZE}, 1, 0));
    expect_failure(pread(open_peer("mem", O_RDONLY), data, SIZE, 0));
    attach();
    expect_failure(syscall(SYS_ptrace, PTRACE_PEEKDATA, peer, NULL, data));
}

/* A tracer interrupts the wait. */
static void to_poked(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    while (sigwaitinfo(&signals, NULL) == -1) {
    }
}

const struct scenario inspection_scenarios[] = {
    SCENARIO(nothing, holding, process_vm_readv, OVERLAPPING),
    SCENARIO(nothing, holding, peek, OVERLAPPING),
    SCENARIO(nothing, holding, proc_mem, OVERLAPPING),
    SCENARIO(nothing, showing_arguments, cmdline, OVERLAPPING),
    SCENARIO(nothing, showing_environment, environ, OVERLAPPING),
    SCENARIO(nothing, process_vm_writev, signal, RECEIVER_FIRST),
    SCENARIO(nothing, poke, poked, RECEIVER_FIRST),
    SCENARIO(nothing, proc_mem, signal, RECEIVER_FIRST),
    SCENARIO(nothing, core_dump, core, SENDER_FIRST),

    CONTROL(nothing, holding, status, OVERLAPPING),
    CONTROL(nothing, holding, control, OVERLAPPING),
    CONTROL(nothing, holding, failed_looks, OVERLAPPING),
    CONTROL(nothing, looking, poked, RECEIVER_FIRST),
    {0},
};
