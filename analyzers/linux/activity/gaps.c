/*
 * Reads and writes as the kernel checks them. Within a transfer they show the files below a stacked
 * one. Outside of any, they are the kernel's own doing, and are reported and not followed.
 */
#include "analyzers/linux/activity/rules.h"

#define KERNEL_READ 0

static bool is_executing(const struct thread *thread)
{
    return thread->executed_file_count > 0 || (thread->rule && thread->rule->effect == EFFECT_EXEC);
}

/* Whether this is a thread whose reads and writes no transfer or exec accounts for. */
static bool is_unfollowed(const struct thread *thread)
{
    return thread && !transfer_of(thread, SUBJECT_FILES) && !is_executing(thread);
}

static void report_read(const struct thread *thread, struct passage passage)
{
    if (passage.object) {
        stream_gap(thread, passage.object,
                   thread->rule ? thread->operation : thread->activity->via);
    }
    passage_report_gap(thread, &passage, SIDE_READ);
}

static void report_write(const struct thread *thread)
{
    stream_gap(thread, thread->process->object,
               thread->rule ? thread->operation : "write within the kernel");
}

/* rw_verify_area(direction, file, ...) */
static void on_file_access(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    enum transfer_side side = (int)call->arguments[0] == KERNEL_READ ? SIDE_READ : SIDE_WRITE;
    gva_t file = call->arguments[1];
    if (!thread) {
        return;
    }
    if (transfer_of(thread, SUBJECT_FILES)) {
        transfer_add_file(thread, side, file);
    } else if (is_executing(thread)) {
        processes_add_executed_file(thread, file);
    } else if (copies_expect_access(thread, side, file) || disks_is_loop_access(thread, file)) {
        return;
    } else if (side == SIDE_READ) {
        report_read(thread, passage_of_file(thread, file, side));
    } else {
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
    {"security_socket_sendmsg", "send", on_socket_write, NULL},
    {0},
};
