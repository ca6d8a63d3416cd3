/* Reaching into a process from outside: ptrace, process_vm_readv, /proc and core dumps. */
#include "analyzers/linux/activity/transfers.h"
#include "analyzers/linux/task.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>

#define PROC_NAME_SIZE 16

/* mm_access(task), which many harmless files in /proc use too. */
static void on_memory_access(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    const struct thread *target = thread_find(activity, call->arguments[0]);
    const struct transfer *transfer = transfer_of(thread, SUBJECT_MEMORY);
    if (transfer && target) {
        transfer_add_object(thread, transfer->writes ? SIDE_WRITE : SIDE_READ,
                            target->process->object);
    }
}

enum reach {
    REACH_NOTHING = 0,
    REACH_READS = 1,
    REACH_WRITES = 2,
};

static unsigned reach_of(uint32_t request)
{
    switch (request) {
    case PTRACE_CONT:
    case PTRACE_KILL:
    case PTRACE_SINGLESTEP:
    case PTRACE_SINGLEBLOCK:
    case PTRACE_SYSCALL:
    case PTRACE_SYSEMU:
    case PTRACE_SYSEMU_SINGLESTEP:
    case PTRACE_DETACH:
    case PTRACE_SETOPTIONS:
    case PTRACE_GETEVENTMSG:
    case PTRACE_INTERRUPT:
    case PTRACE_LISTEN:
        return REACH_NOTHING;
    case PTRACE_PEEKTEXT:
    case PTRACE_PEEKDATA:
    case PTRACE_PEEKUSER:
    case PTRACE_GETREGS:
    case PTRACE_GETFPREGS:
    case PTRACE_GETFPXREGS:
    case PTRACE_GETREGSET:
    case PTRACE_GETSIGINFO:
    case PTRACE_PEEKSIGINFO:
    case PTRACE_GETSIGMASK:
    case PTRACE_GET_THREAD_AREA:
    case PTRACE_GET_SYSCALL_INFO:
        return REACH_READS;
    case PTRACE_POKETEXT:
    case PTRACE_POKEDATA:
    case PTRACE_POKEUSER:
    case PTRACE_SETREGS:
    case PTRACE_SETFPREGS:
    case PTRACE_SETFPXREGS:
    case PTRACE_SETREGSET:
    case PTRACE_SETSIGINFO:
    case PTRACE_SETSIGMASK:
    case PTRACE_SET_THREAD_AREA:
        return REACH_WRITES;
    default:
        return REACH_READS | REACH_WRITES;
    }
}

/* arch_ptrace(tracee, request, ...) */
static void on_ptrace(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    const struct thread *target = thread_find(activity, call->arguments[0]);
    if (!transfer_of(thread, SUBJECT_MEMORY)) {
        return;
    }
    unsigned reach = reach_of(call->arguments[1]);
    if (reach && !target) {
        /* The tracee is stopped on its way out, and its process is no longer known. */
        stream_gap(thread, NO_OBJECT, "ptrace of an exiting task");
        return;
    }
    if (reach & REACH_READS) {
        transfer_add_object(thread, SIDE_READ, target->process->object);
    }
    if (reach & REACH_WRITES) {
        transfer_add_object(thread, SIDE_WRITE, target->process->object);
    }
}

static bool has_address_space(const struct thread *thread, gva_t address_space)
{
    return thread &&
           kernel_get(thread->activity->kernel, thread->task, FIELD_TASK_MM) == address_space;
}

/* An open file keeps to the address space, though the task that it was named by may leave it. */
static const struct thread *find_user(const struct activity *activity, gva_t address_space,
                                      const struct thread *likely)
{
    if (!address_space) {
        return NULL;
    }
    if (has_address_space(likely, address_space)) {
        return likely;
    }
    const struct thread *user = NULL;
    void **threads = map_values(&activity->threads);
    for (size_t i = 0; i < activity->threads.count && !user; i++) {
        user = has_address_space(threads[i], address_space) ? threads[i] : NULL;
    }
    free(threads);
    return user;
}

struct passage inspection_passage(struct activity *activity, gva_t file, enum transfer_side side)
{
    const struct kernel *kernel = activity->kernel;
    gva_t dentry = kernel_get(kernel, file, FIELD_FILE_DENTRY);
    char name[PROC_NAME_SIZE];
    kernel_read_string(kernel, kernel_get(kernel, dentry, FIELD_DENTRY_NAME), name, sizeof(name));
    if (strcmp(name, "kcore") == 0) {
        return (struct passage){.gap = "access to physical memory"};
    }
    gva_t operations = kernel_get(kernel, file, FIELD_FILE_OPERATIONS);
    bool is_bound = operations == kernel_symbol(kernel, "proc_mem_operations") ||
                    operations == kernel_symbol(kernel, "proc_environ_operations");
    if (!is_bound && strcmp(name, "cmdline") != 0) {
        return (struct passage){.gap = side == SIDE_WRITE ? "write to a kernel interface" : NULL};
    }
    gva_t task = task_of_proc_inode(kernel, kernel_get(kernel, file, FIELD_FILE_INODE));
    const struct thread *target = thread_find(activity, task);
    if (is_bound) {
        target = find_user(activity, kernel_get(kernel, file, FIELD_FILE_PRIVATE), target);
    }
    return (struct passage){.object = target ? target->process->object : NO_OBJECT};
}

/* dump_emit(parameters, ...), first for the header of a core dump. The thread then exits. */
static void on_core_dump(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (thread && !thread->has_dumped_core) {
        thread->has_dumped_core = true;
        transfer_begin(thread, SUBJECT_FILES, activity->via);
        transfer_add_file(thread, SIDE_WRITE,
                          kernel_get(activity->kernel, call->arguments[0], FIELD_CORE_DUMP_FILE));
        transfer_finish(thread, true, 0);
    }
}

const struct activity_hook inspection_hooks[] = {
    {"arch_ptrace", "ptrace", on_ptrace, NULL},
    {"compat_arch_ptrace", "ptrace", on_ptrace, "ia32_sys_call"},
    {"mm_access", "process_vm_readv", on_memory_access, "__x64_sys_process_vm_readv"},
    {"dump_emit", "core dump", on_core_dump, "do_coredump"},
    {0},
};
