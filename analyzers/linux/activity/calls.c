/*
 * System calls. A transfer opens its flows on entry and ends them on exit, by its result. Data
 * always passes through the caller: one that splices chooses the bytes, as if it had read them.
 */
#include "analyzers/linux/activity/rules.h"
#include "analyzers/linux/task.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <sys/uio.h>

/* The size of a struct mmsghdr, and the offset of its count of bytes. */
#define MESSAGE_SIZE_64 64
#define MESSAGE_LENGTH_OFFSET_64 56
#define MESSAGE_SIZE_32 32
#define MESSAGE_LENGTH_OFFSET_32 28

/* What the ipc call does, by the low half of its first argument. */
enum {
    IPC_SHMAT = 21,
    IPC_SHMDT = 22,
    IPC_SHMGET = 23,
    IPC_SHMCTL = 24,
};
#define IPC_POINTER_ARGUMENT 4

bool calls_is_transferring(const struct thread *thread)
{
    return thread->rule && thread->rule->effect == EFFECT_TRANSFER;
}

static void open_flow(struct thread *thread, object_id source, object_id destination)
{
    thread->flows = alloc_grow(thread->flows, &thread->flow_capacity, thread->flow_count + 1,
                               sizeof(*thread->flows));
    thread->flows[thread->flow_count++] =
        stream_open(thread->activity, EVENT_TRANSFER, source, destination);
}

void calls_add_destination(struct thread *thread, object_id destination)
{
    if (!calls_is_transferring(thread)) {
        stream_move(thread->activity, thread->process->object, destination);
    } else if (destination != thread->last_destination) {
        thread->activity->via = thread->operation;
        thread->last_destination = destination;
        thread->destination_count++;
        open_flow(thread, thread->process->object, destination);
    }
}

static struct passage open_passage(struct thread *thread, enum transfer_side side, gva_t file)
{
    struct passage passage = passage_of_file(thread, file, side);
    if (side == SIDE_READ) {
        open_flow(thread, passage.object, thread->process->object);
    } else {
        open_flow(thread, thread->process->object, passage.object);
    }
    return passage;
}

static void open_end(struct thread *thread, enum transfer_side side, gva_t file)
{
    thread->ends[side] = (struct call_end){.file = file};
    if (file) {
        thread->ends[side].passage = open_passage(thread, side, file);
    }
}

void calls_add_file(struct thread *thread, enum transfer_side side, gva_t file)
{
    struct call_end *end = &thread->ends[side];
    if (file != end->file && file != end->backing_file) {
        thread->activity->via = thread->operation;
        end->backing_file = file;
        open_passage(thread, side, file);
    }
}

static gva_t file_at(const struct thread *thread, enum transfer_side side)
{
    int argument = thread->rule->descriptors[side];
    if (argument == NO_DESCRIPTOR) {
        return 0;
    }
    return task_file(thread->activity->kernel, thread->task, thread->syscall.arguments[argument]);
}

static uint64_t count_message_bytes(const struct thread *thread, uint64_t message_count)
{
    bool is_32bit = thread->syscall.is_32bit;
    gva_t first_length = thread->syscall.arguments[1] +
                         (is_32bit ? MESSAGE_LENGTH_OFFSET_32 : MESSAGE_LENGTH_OFFSET_64);
    uint64_t total = 0;
    for (uint64_t i = 0; i < min_u64(message_count, UIO_MAXIOV); i++) {
        uint32_t length;
        gva_t address = first_length + i * (is_32bit ? MESSAGE_SIZE_32 : MESSAGE_SIZE_64);
        bool is_known =
            kernel_read_user(thread->activity->kernel, address, &length, sizeof(length));
        total += is_known ? length : 1;
    }
    return total;
}

/* A count of 0 with `has_moved` is one that is not known. */
static void end_flows(struct thread *thread, bool has_moved, uint64_t bytes)
{
    for (size_t i = 0; i < thread->flow_count; i++) {
        if (has_moved) {
            stream_complete(thread->activity, thread->flows[i],
                            thread->destination_count > 1 ? 0 : bytes);
        } else {
            stream_cancel(thread->activity, thread->flows[i]);
        }
    }
    thread->flow_count = 0;
    thread->destination_count = 0;
    thread->last_destination = NO_OBJECT;
}

void calls_abandon(struct thread *thread)
{
    /* A write that is blocked has handed over a part; a read that is blocked has got nothing. */
    end_flows(thread, calls_is_transferring(thread) && thread->ends[SIDE_WRITE].file, 0);
}

static void report_gaps(const struct thread *thread)
{
    for (enum transfer_side side = SIDE_READ; side <= SIDE_WRITE; side++) {
        if (thread->ends[side].file) {
            passage_report_gap(thread, &thread->ends[side].passage, side);
        }
    }
}

/* Another thread can replace a descriptor between our reading of it and the kernel's. */
static void check_descriptor(struct thread *thread, enum transfer_side side)
{
    gva_t file = file_at(thread, side);
    if (!file || file == thread->ends[side].file) {
        return;
    }
    object_id exposed =
        side == SIDE_WRITE ? thread->process->object : passage_of_file(thread, file, side).object;
    if (exposed) {
        stream_gap(thread, exposed, "descriptor replaced in a call");
    }
}

static void finish_transfer(struct thread *thread, uint64_t result)
{
    uint64_t bytes = syscall_failed(result) ? 0 : result;
    if (thread->rule->counts_messages) {
        bytes = count_message_bytes(thread, bytes);
    }
    if (bytes > 0 && thread->ends[SIDE_WRITE].passage.sock) {
        sockets_after_send(thread, thread->ends[SIDE_WRITE].passage.sock);
    }
    end_flows(thread, bytes > 0, bytes);
    if (bytes > 0) {
        report_gaps(thread);
        check_descriptor(thread, SIDE_READ);
        check_descriptor(thread, SIDE_WRITE);
    }
}

static void on_syscall_exit(void *context, uint64_t result)
{
    struct thread *thread = context;
    const struct call_rule *rule = thread->rule;
    if (!rule) {
        kernel_report_damage(thread->activity->kernel);
        return;
    }
    stream_act_as(thread->activity, thread->task, thread->operation);
    if (rule->effect == EFFECT_TRANSFER) {
        finish_transfer(thread, result);
    } else if (syscall_failed(result)) {
        thread->executed_file_count = 0;
    } else if (rule->effect == EFFECT_BOOKKEEPING) {
        rule->after(thread, result);
    } else if (rule->effect == EFFECT_UNKNOWN || rule->effect == EFFECT_IOCTL) {
        stream_gap(thread, thread->process->object, thread->operation);
    }
    thread->rule = NULL;
}

/* Replaces socketcall with the call that it stands for, whose arguments are in memory. */
static const struct call_rule *unpack_socketcall(struct thread *thread)
{
    uint64_t *arguments = thread->syscall.arguments;
    const struct call_rule *rule = rule_for_socketcall(arguments[0]);
    if (rule->effect != EFFECT_TRANSFER) {
        return rule;
    }
    uint32_t packed[2];
    if (!kernel_read_user(thread->activity->kernel, arguments[1], packed, sizeof(packed))) {
        stream_gap(thread, NO_OBJECT, thread->operation);
        return rule_find("socket");
    }
    arguments[0] = packed[0];
    arguments[1] = packed[1];
    thread->operation = rule->name;
    return rule;
}

static const struct call_rule *unpack_ipc(struct thread *thread)
{
    uint64_t *arguments = thread->syscall.arguments;
    switch (arguments[0] & UINT16_MAX) {
    case IPC_SHMAT:
    case IPC_SHMGET:
    case IPC_SHMCTL:
        return rule_find("shmget");
    case IPC_SHMDT:
        arguments[0] = arguments[IPC_POINTER_ARGUMENT];
        return rule_find("shmdt");
    default:
        return rule_find("msgsnd");
    }
}

/* Settles the calls whose effect depends on their arguments. */
static const struct call_rule *refine_rule(struct thread *thread, const struct call_rule *rule)
{
    const struct kernel *kernel = thread->activity->kernel;
    if (rule->effect == EFFECT_SOCKETCALL) {
        return unpack_socketcall(thread);
    }
    if (rule->effect == EFFECT_IPC) {
        return unpack_ipc(thread);
    }
    if (rule->effect == EFFECT_VMSPLICE) {
        gva_t file = task_file(kernel, thread->task, thread->syscall.arguments[0]);
        return rule_find(file && vfs_is_writable(kernel, file) ? "writev" : "readv");
    }
    return rule;
}

static void on_syscall(void *context, const struct kernel_call *call, const struct syscall *syscall)
{
    struct activity *activity = context;
    const struct call_rule *rule = activity->rules[syscall->index];
    if (rule->effect == EFFECT_NONE ||
        (rule->effect == EFFECT_IOCTL && rule_ioctl_is_harmless(syscall->arguments[1]))) {
        return;
    }
    struct thread *thread = thread_find(activity, call->task);
    if (!thread) {
        kernel_report_damage(activity->kernel);
        return;
    }
    thread->syscall = *syscall;
    thread->operation = syscall_name(syscall->index);
    stream_act_as(activity, call->task, thread->operation);
    thread->rule = refine_rule(thread, rule);
    activity->via = thread->operation;
    thread->ends[SIDE_READ] = thread->ends[SIDE_WRITE] = (struct call_end){0};
    if (calls_is_transferring(thread)) {
        open_end(thread, SIDE_READ, file_at(thread, SIDE_READ));
        open_end(thread, SIDE_WRITE, file_at(thread, SIDE_WRITE));
    }
    probes_await_return(activity->probes, call, on_syscall_exit, thread);
}

static void on_reflink_return(void *context, uint64_t result)
{
    struct thread *thread = context;
    stream_act_as(thread->activity, thread->task, "reflink");
    bool has_moved = !syscall_failed(result) && result > 0;
    end_flows(thread, has_moved, result);
    if (has_moved) {
        report_gaps(thread);
    }
}

/* vfs_clone_file_range(source, offset, destination, ...), for FICLONE and FICLONERANGE. */
static void on_reflink(struct activity *activity, const struct kernel_call *call)
{
    struct thread *thread = thread_find(activity, call->task);
    /* A stacked file system repeats a call on the files below, which the outer one covers. */
    if (thread && thread->flow_count == 0) {
        open_end(thread, SIDE_READ, call->arguments[0]);
        open_end(thread, SIDE_WRITE, call->arguments[2]);
        probes_await_return(activity->probes, call, on_reflink_return, thread);
    }
}

struct error *calls_attach(struct activity *activity)
{
    for (unsigned index = 0; index < SYSCALL_INDEX_COUNT; index++) {
        activity->rules[index] = rule_find(syscall_name(index));
    }
    activity->syscall_probe = (struct syscall_probe){activity->kernel, on_syscall, activity};
    return syscalls_add_probe(activity->probes, &activity->syscall_probe);
}

const struct activity_hook call_hooks[] = {
    {"vfs_clone_file_range", "reflink", on_reflink, NULL},
    {0},
};
