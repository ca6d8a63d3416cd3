/* Mappings, shared memory, and what a process inherits. */
#include "channels.h"

#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>

static void *load_in_thread(void *unused)
{
    load();
    return unused;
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

static void use_posix_memory(void)
{
    reading_end = writing_end = CHECK(shm_open("/medium", O_RDWR | O_CREAT | O_EXCL, 0600));
    CHECK(shm_unlink("/medium"));
    CHECK(ftruncate(writing_end, PAGE));
}

static void by_mapped_source(void)
{
    CHECK(write(writing_end, map(PROT_READ, MAP_PRIVATE, open_source()), SIZE));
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

static void by_environment(void)
{
    load();
    CHECK(dup2(writing_end, STDOUT_FILENO));
    CHECK(execle("/bin/env", "env", NULL, (char *[]){data, NULL}));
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

const struct scenario memory_scenarios[] = {
    SCENARIO(file, mapped_source, read, SENDER_FIRST),
    SCENARIO(file, shared_mapping, read, SENDER_FIRST),
    SCENARIO(file, mprotect, read, SENDER_FIRST),
    SCENARIO(file, mremap, read, SENDER_FIRST),
    SCENARIO(file, write, early_mapping, RECEIVER_FIRST),
    SCENARIO(file, thread, read, SENDER_FIRST),
    SCENARIO(file, vfork, read, SENDER_FIRST),
    SCENARIO(file, child, read, SENDER_FIRST),
    SCENARIO(file, arguments, read, SENDER_FIRST),
    SCENARIO(shared_memory, memory, memory, SENDER_FIRST),
    SCENARIO(segment, segment, segment, SENDER_FIRST),
    SCENARIO(posix_memory, shared_mapping, mapping, SENDER_FIRST),
    SCENARIO(file, environment, read, SENDER_FIRST),

    CONTROL(private_memory, memory, memory, SENDER_FIRST),
    CONTROL(file, private_mapping, read, SENDER_FIRST),
    CONTROL(file, read_only_mapping, read, SENDER_FIRST),
    CONTROL(file, unmapping_first, read, SENDER_FIRST),
    CONTROL(file, spawning_first, read, SENDER_FIRST),
    {0},
};
