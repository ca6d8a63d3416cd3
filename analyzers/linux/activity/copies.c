/*
 * Copies from file to file. Those that a process asks for pass through it, since it chooses the
 * bytes. Those that overlayfs makes before a file is changed do not: the process sees nothing.
 */
#include "analyzers/linux/activity/rules.h"

static void on_copy_return(void *context, uint64_t result)
{
    bool has_moved = !syscall_failed(result) && result > 0;
    transfer_finish(context, has_moved, result);
}

static void begin_copy_up(struct thread *thread, const struct kernel_call *call)
{
    gva_t source = call->arguments[0];
    gva_t destination = call->arguments[2];
    struct activity *activity = thread->activity;
    activity->via = "copy-up";
    struct transfer *transfer = transfer_begin(thread, SUBJECT_FILES, activity->via);
    object_id copy = passage_of_file(thread, destination, SIDE_WRITE).object;
    transfer->holder = copy ? copy : transfer->holder;
    transfer_add_file(thread, SIDE_READ, source);
    transfer_add_file(thread, SIDE_WRITE, destination);
    thread->copy_up.files[SIDE_READ] = source;
    thread->copy_up.files[SIDE_WRITE] = destination;
    probes_await_return(activity->probes, call, on_copy_return, thread);
}

/* vfs_clone_file_range(source, offset, destination, ...), and others with such arguments. */
static void on_copy(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (!thread) {
        return;
    }
    if (!transfer_of(thread, SUBJECT_FILES)) {
        if (!thread->rule || thread->rule->effect != EFFECT_REFLINK) {
            begin_copy_up(thread, call);
            return;
        }
        transfer_begin(thread, SUBJECT_FILES, "reflink");
        probes_await_return(activity->probes, call, on_copy_return, thread);
    }
    /* A stacked file system repeats a call on the files below. */
    transfer_add_file(thread, SIDE_READ, call->arguments[0]);
    transfer_add_file(thread, SIDE_WRITE, call->arguments[2]);
}

/* backing_file_splice_write(pipe, file, ...), which reaches a layer with no check of the range. */
static void on_splice_to_layer(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    if (transfer_of(thread, SUBJECT_FILES)) {
        transfer_add_file(thread, SIDE_WRITE, call->arguments[1]);
    }
}

bool copies_expect_access(struct thread *thread, enum transfer_side side, gva_t file)
{
    bool is_expected = thread->copy_up.files[side] == file;
    thread->copy_up.files[side] = 0;
    return is_expected;
}

const struct activity_hook copy_hooks[] = {
    {"vfs_clone_file_range", "reflink", on_copy, NULL},
    {"do_clone_file_range", "reflink", on_copy, "do_clone_file_range"},
    {"do_splice_direct", "splice", on_copy, NULL},
    {"backing_file_splice_write", "splice", on_splice_to_layer, "backing_file_splice_write"},
    {0},
};
