/*
 * Ways to get at data that are not followed. The rules for system calls report a process that
 * gives its own data away; these hooks report one that takes another object's.
 */
#include "analyzers/linux/activity/rules.h"

#define KERNEL_READ 0

/* Whether this is a thread whose reads and writes no transfer or exec accounts for. */
static bool is_unfollowed(const struct thread *thread)
{
    return thread && !calls_is_transferring(thread) && thread->executed_file_count == 0 &&
           !(thread->rule && thread->rule->effect == EFFECT_EXEC);
}

static void report_read(const struct thread *thread, struct passage passage)
{
    if (passage.object) {
        stream_gap(thread, passage.object,
                   thread->rule ? thread->operation : thread->activity->via);
    }
    passage_report_gap(thread, &passage, SIDE_READ);
}

/* io_uring can write with no system call to show for it. */
static void report_write(const struct thread *thread)
{
    stream_gap(thread, thread->process->object,
               thread->rule ? thread->operation : "write within the kernel");
}

/* rw_verify_area(direction, file, ...), which io_uring, AIO and the kernel's own reads pass. */
static void on_file_access(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    enum transfer_side side = (int)call->arguments[0] == KERNEL_READ ? SIDE_READ : SIDE_WRITE;
    gva_t file = call->arguments[1];
    if (thread && calls_is_transferring(thread)) {
        calls_add_file(thread, side, file);
    } else if (is_unfollowed(thread) && side == SIDE_READ) {
        report_read(thread, passage_of_file(thread, file, side));
    } else if (is_unfollowed(thread)) {
        report_write(thread);
    }
}

/* security_socket_recvmsg(socket, ...) */
static void on_socket_read(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (is_unfollowed(thread)) {
        gva_t sock = kernel_get(activity->kernel, call->arguments[0], FIELD_SOCKET_SOCK);
        report_read(thread, sockets_passage(activity, sock, SIDE_READ));
    }
}

/* For functions whose first argument is the task that they look into. */
static void on_inspection(struct activity *activity, const struct kernel_call *call)
{
    const struct thread *thread = thread_find(activity, call->task);
    const struct thread *target = thread_find(activity, call->arguments[0]);
    if (thread && target && thread->process != target->process) {
        stream_gap(thread, target->process->object, activity->via);
    }
}

/* mm_access(task), which many harmless files in /proc use too. */
static void on_memory_access(struct activity *activity, const struct kernel_call *call)
{
    const struct thread *thread = thread_find(activity, call->task);
    if (thread && thread->rule && thread->rule->effect == EFFECT_REMOTE_MEMORY) {
        on_inspection(activity, call);
    }
}

static void on_core_dump(struct activity *activity, const struct kernel_call *call)
{
    const struct thread *thread = thread_find(activity, call->task);
    if (thread) {
        stream_gap(thread, thread->process->object, activity->via);
    }
}

static void on_socket_write(struct activity *activity, const struct kernel_call *call)
{
    const struct thread *thread = thread_find(activity, call->task);
    if (is_unfollowed(thread)) {
        report_write(thread);
    }
}

const struct activity_hook gap_hooks[] = {
    {"rw_verify_area", "read within the kernel", on_file_access, NULL},
    {"security_socket_recvmsg", "read within the kernel", on_socket_read, NULL},
    {"arch_ptrace", "ptrace", on_inspection, NULL},
    {"compat_arch_ptrace", "ptrace", on_inspection, "ia32_sys_call"},
    {"mm_access", "process_vm_readv", on_memory_access, "__x64_sys_process_vm_readv"},
    {"dump_emit", "core dump", on_core_dump, "do_coredump"},
    {"security_socket_sendmsg", "send", on_socket_write, NULL},
    {0},
};
