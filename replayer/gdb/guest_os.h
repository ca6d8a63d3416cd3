/*
 * What the gdb stub asks about the guest's operating system. Public. The replayer knows no kernel:
 * cli/ fills this table in, and without one the stub debugs the bare machine.
 *
 * The stub shows either the whole machine or one followed process. Every answer is about the
 * replay's current position, which may have jumped, even into another boot, since the last. Any
 * function may be NULL, which means that it is not known. Strings are the guest's own bytes, and
 * the stub escapes them.
 */
#pragma once

#include "base/buffer.h"
#include "replayer/replay.h"

struct os_process {
    uint32_t pid;
    uint32_t parent_pid;
    uint32_t uid;
    const char *name;
    bool is_kernel_thread;
    bool is_current; /* the CPU runs it, in either mode */
};

struct os_thread {
    uint32_t tid; /* never 0 */
    const char *name;
};

/* One entry of the dynamic linker's list, other than the program's own. */
struct os_library {
    const char *path;
    gva_t link_map;
    gva_t bias;    /* l_addr */
    gva_t dynamic; /* l_ld */
};

/* The item is valid during the call. */
typedef void os_process_fn(void *listener, const struct os_process *process);
typedef void os_thread_fn(void *listener, const struct os_thread *thread);
typedef void os_library_fn(void *listener, const struct os_library *library);

/* The turns in a followed process's life. Each comes while the CPU is in the kernel. */
enum os_event {
    OS_PROCESS_STARTED,  /* created, and yet to run its first instruction */
    OS_PROCESS_EXECUTED, /* past the point of no return in execve, and yet to run the new program */
    OS_PROCESS_EXITED,   /* ending, with its memory still there; `status` is as from wait() */
};

typedef void os_event_fn(void *listener, enum os_event event, int status);

struct os_selector {
    uint32_t pid;     /* used if `name` is NULL */
    const char *name; /* as in /proc/PID/comm */
    /* To be called from hooks, whenever replay_run() passes an event, however often that is. */
    os_event_fn *on_event;
    void *listener;
};

struct os_kernel {
    gva_t text; /* where the image starts in this boot, with KASLR applied */
    /* An ELF file of its symbols, slid or not, whose first PT_LOAD starts where the image does. */
    struct buffer symbols;
};

struct os_file;

struct guest_os {
    void *context;

    /*
     * The kernel of the current boot. If it has not started yet, this may run or seek the replay,
     * and the stub puts it back. The caller frees `kernel->symbols`.
     */
    struct error *(*describe_kernel)(void *context, struct os_kernel *kernel);
    struct error *(*list_processes)(void *context, os_process_fn *visit, void *listener);

    /*
     * Follows the process that matches now. If none does, it runs the replay to the start or the
     * execve of the next that does, or failing that the first. From there the stub goes on to
     * the process's next instruction in user mode. After a failure, which includes a run that was
     * interrupted, the stub puts the replay back, and what was followed before still is.
     */
    struct error *(*follow)(void *context, const struct os_selector *selector, uint32_t *pid);
    void (*unfollow)(void *context);

    /* From here to the files, everything is about the followed process. */

    /*
     * The thread that the CPU runs, or 0 if it is another process's. Asked from hooks, as often as
     * at every return from the kernel, so it has to be quick. In the kernel, it is asked only about
     * an access to watched memory, and 0 may also mean that it cannot tell.
     */
    uint32_t (*running_thread)(void *context);
    /* Lists nothing where the process does not exist. */
    void (*list_threads)(void *context, os_thread_fn *visit, void *listener);
    /* What a thread that is not in user mode left there: gpr, rip, rflags, cs, ss, both bases. */
    bool (*saved_registers)(void *context, uint32_t tid, struct guest_registers *registers);
    /* Its FPU, in the standard format of xsave. False if the CPU's own registers are still its. */
    bool (*saved_fpu)(void *context, uint32_t tid, uint8_t *xsave, size_t size);
    /* Whatever the CPU runs. The range lies within one page. */
    bool (*read_memory)(void *context, gva_t address, void *data, size_t size);
    /* Whether the program that it runs now is for i386. */
    bool (*is_32bit)(void *context);
    /* A path that open_file() takes, which the caller frees, or NULL. */
    char *(*executable_path)(void *context);
    /* Appends what /proc/PID/auxv holds. */
    bool (*read_auxv)(void *context, struct buffer *auxv);
    /* If this is NULL, gdb walks the dynamic linker's list through read_memory(). */
    void (*list_libraries)(void *context, os_library_fn *visit, void *listener);

    /*
     * The guest's files, as the followed process sees them, or else as init does. A file stays
     * open while the replay moves. The results are 0 or an errno value; a short read is the end.
     */
    int (*open_file)(void *context, const char *path, struct os_file **file, uint64_t *size);
    int (*read_file)(void *context, struct os_file *file, uint64_t offset, void *data,
                     size_t *size);
    void (*close_file)(void *context, struct os_file *file);
};
