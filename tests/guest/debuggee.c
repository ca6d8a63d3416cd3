/*
 * A program to debug from outside. It prints what a debugger should find as "NAME: VALUE" lines,
 * and calls an empty function at each moment worth stopping at. Build it without optimization.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
/* Beyond the pages that the kernel maps around a fault. */
#define FAR (64 * PAGE)
#define PAGEMAP_PRESENT_BIT 63
#define WORKERS 2
#define TICKS 3
#define EXTRA_MAPPINGS 300
#define EXIT_STATUS 7

static const struct {
    char before[FAR];
    char text[PAGE];
    char after[FAR];
} far_constant = {.text = "still in the file"};
static char untouched[2 * FAR];
static char *forbidden;
static int wake_pipe[2];
static int total;

static void moment_memory_is_ready(void)
{
}

static void moment_workers_wait(void)
{
}

static int compare(const void *first, const void *second)
{
    return *(const int *)first - *(const int *)second; /* in compare */
}

static void sort_numbers(int count)
{
    int numbers[] = {3, 1, 2};
    qsort(numbers, count, sizeof(*numbers), compare); /* in sort_numbers */
}

__attribute__((section(".far_text"), aligned(FAR))) static int far_function(int value)
{
    return value + 1;
}

static int is_resident(const void *address)
{
    uint64_t entry;
    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    if (pread(pagemap, &entry, sizeof(entry), (uintptr_t)address / PAGE * sizeof(entry)) < 0) {
        err(1, "pagemap");
    }
    close(pagemap);
    return entry >> PAGEMAP_PRESENT_BIT;
}

static void print_mappings(void)
{
    static char line[PAGE];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof(line), maps)) {
        printf("mapping: %s", line);
    }
    moment_memory_is_ready();
}

static void prepare_memory(void)
{
    /* Enough areas that the kernel's tree of them has three levels. */
    forbidden = mmap(NULL, EXTRA_MAPPINGS * PAGE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    snprintf(forbidden, PAGE, "behind PROT_NONE");
    for (size_t i = 0; i < EXTRA_MAPPINGS; i += 2) {
        mprotect(forbidden + i * PAGE, PAGE, PROT_NONE);
    }
    printf("resident: %d %d %d\n", is_resident(far_constant.text), is_resident(untouched + FAR),
           is_resident(far_function));
    print_mappings();
    far_function(41);
}

/* Sleeps in the kernel, with its thread ID in r12 and in xmm5. */
static void *work(void *name)
{
    pthread_setname_np(pthread_self(), name);
    printf("%s: %d %#lx\n", (char *)name, gettid(), pthread_self());
    char byte;
    long result = SYS_read;
    __asm__ volatile("mov %4, %%r12; movq %4, %%xmm5; syscall"
                     : "+a"(result)
                     : "D"((long)wake_pipe[0]), "S"(&byte), "d"(1L), "r"((long)gettid())
                     : "rcx", "r11", "r12", "xmm5", "memory");
    return NULL; /* in work */
}

/* The threads that are blocked in a read of the pipe. */
static size_t count_sleepers(void)
{
    char call[32];
    snprintf(call, sizeof(call), "%d %#x ", SYS_read, wake_pipe[0]);
    glob_t paths;
    if (glob("/proc/self/task/*/syscall", GLOB_NOSORT, NULL, &paths) != 0) {
        errx(1, "/proc lists no threads");
    }
    size_t count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char text[sizeof(call)] = "";
        int file = open(paths.gl_pathv[i], O_RDONLY);
        count += read(file, text, sizeof(text)) > 0 && strncmp(text, call, strlen(call)) == 0;
        close(file);
    }
    globfree(&paths);
    return count;
}

static void run_workers(void)
{
    static char *const names[WORKERS] = {"left", "right"};
    pthread_t workers[WORKERS];
    if (pipe(wake_pipe) < 0) {
        err(1, "pipe");
    }
    for (size_t i = 0; i < WORKERS; i++) {
        pthread_create(&workers[i], NULL, work, names[i]);
    }
    while (count_sleepers() < WORKERS) {
        usleep(1000);
    }
    moment_workers_wait();
    close(wake_pipe[1]);
    for (size_t i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
}

/* As an intruder would, it leaves no file behind. */
static void run_plugin(const char *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) {
        errx(1, "%s", dlerror());
    }
    unlink(path);
    int (*entry)(int) = dlsym(plugin, "plugin_entry");
    printf("plugin_entry: %p\n", entry);
    entry(5);
}

static void tick(int amount)
{
    total += amount;
    sched_yield();
}

/* Parent and child take turns in the same code at the same addresses. */
static void run_twins(void)
{
    fflush(stdout);
    pid_t child = fork();
    for (int i = 1; i <= TICKS; i++) {
        tick(child ? i : 100 * i);
    }
    if (!child) {
        execl("/bin/true", "true", NULL);
        err(1, "true");
    }
    waitpid(child, NULL, 0);
    printf("child: %d\n", child);
}

int main(void)
{
    printf("pid: %d\nmain: %p\nqsort: %p\n", getpid(), main, dlsym(RTLD_DEFAULT, "qsort"));
    printf("loader: %#lx\nvdso: %#lx\n", getauxval(AT_BASE), getauxval(AT_SYSINFO_EHDR));
    sort_numbers(3); /* in main */
    prepare_memory();
    run_workers();
    run_plugin("./plugin.so");
    run_twins();
    return EXIT_STATUS;
}
