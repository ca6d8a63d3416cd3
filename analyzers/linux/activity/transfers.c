#include "analyzers/linux/activity/transfers.h"

#include "base/alloc.h"

#include <errno.h>
#include <stdlib.h>

struct transfer *transfer_begin(struct thread *thread, enum subject subject, const char *operation)
{
    struct transfer *transfer = alloc_zeroed(sizeof(*transfer));
    transfer->subject = subject;
    transfer->operation = operation;
    transfer->holder = thread->process->object;
    transfer_resume(thread, transfer);
    return transfer;
}

struct transfer *transfer_of(const struct thread *thread, enum subject subject)
{
    struct transfer *transfer = thread ? thread->transfer : NULL;
    return transfer && transfer->subject == subject ? transfer : NULL;
}

void transfer_add_object(struct thread *thread, enum transfer_side side, object_id object)
{
    struct transfer *transfer = thread->transfer;
    bool is_read = side == SIDE_READ;
    transfer->reads |= is_read;
    transfer->writes |= !is_read;
    if (!object || object == transfer->holder) {
        return;
    }
    thread->activity->via = transfer->operation;
    transfer->flows = alloc_grow(transfer->flows, &transfer->flow_capacity,
                                 transfer->flow_count + 1, sizeof(*transfer->flows));
    transfer->flows[transfer->flow_count++] =
        stream_open(thread->activity, EVENT_TRANSFER, is_read ? object : transfer->holder,
                    is_read ? transfer->holder : object);
}

void transfer_add_file(struct thread *thread, enum transfer_side side, gva_t file)
{
    struct transfer_end *end = &thread->transfer->ends[side];
    if (!file || file == end->file || file == end->backing_file) {
        return;
    }
    thread->activity->via = thread->transfer->operation;
    struct passage passage = passage_of_file(thread, file, side);
    if (end->file) {
        end->backing_file = file;
        end->passage.gap = end->passage.gap ? end->passage.gap : passage.gap;
    } else {
        *end = (struct transfer_end){.file = file, .passage = passage};
    }
    transfer_add_object(thread, side, passage.object);
}

void transfer_add_destination(struct thread *thread, object_id destination)
{
    struct transfer *transfer = transfer_of(thread, SUBJECT_FILES);
    if (!transfer) {
        stream_move(thread->activity, thread->process->object, destination);
    } else if (destination != transfer->last_destination) {
        transfer->last_destination = destination;
        transfer->destination_count++;
        transfer_add_object(thread, SIDE_WRITE, destination);
    }
}

void transfer_note_result(struct transfer *transfer, int64_t result)
{
    if (transfer && transfer->reads) {
        /* The length of the room for a sender's address is checked after the data is copied. */
        bool is_receipt = transfer->ends[SIDE_READ].passage.sock && !transfer->writes;
        transfer->may_have_moved |= result == -EFAULT || (result == -EINVAL && is_receipt);
    }
}

static struct transfer *pop(struct thread *thread)
{
    struct transfer *transfer = thread->transfer;
    thread->transfer = transfer->outer;
    return transfer;
}

static void report_gaps(const struct thread *thread, const struct transfer_end ends[2])
{
    passage_report_gap(thread, &ends[SIDE_READ].passage, SIDE_READ);
    passage_report_gap(thread, &ends[SIDE_WRITE].passage, SIDE_WRITE);
}

struct transfer *transfer_suspend(struct thread *thread)
{
    report_gaps(thread, thread->transfer->ends);
    return pop(thread);
}

void transfer_resume(struct thread *thread, struct transfer *transfer)
{
    transfer->outer = thread->transfer;
    thread->transfer = transfer;
}

void transfer_end(struct activity *activity, struct transfer *transfer, bool has_moved,
                  uint64_t bytes)
{
    for (size_t i = 0; i < transfer->flow_count; i++) {
        if (has_moved || transfer->may_have_moved) {
            stream_complete(activity, transfer->flows[i],
                            transfer->destination_count > 1 ? 0 : bytes);
        } else {
            stream_cancel(activity, transfer->flows[i]);
        }
    }
    free(transfer->flows);
    free(transfer);
}

void transfer_finish(struct thread *thread, bool has_moved, uint64_t bytes)
{
    if (!thread->transfer) {
        kernel_report_damage(thread->activity->kernel);
        return;
    }
    struct transfer *transfer = pop(thread);
    has_moved |= transfer->may_have_moved;
    const struct transfer_end ends[] = {transfer->ends[SIDE_READ], transfer->ends[SIDE_WRITE]};
    stream_act_as(thread->activity, thread->task, transfer->operation);
    if (has_moved && ends[SIDE_WRITE].passage.sock) {
        sockets_after_send(thread, ends[SIDE_WRITE].passage.sock);
    }
    transfer_end(thread->activity, transfer, has_moved, bytes);
    if (has_moved) {
        report_gaps(thread, ends);
    }
}

void transfers_abandon(struct thread *thread)
{
    while (thread->transfer) {
        /* A write that is blocked has handed over a part; a blocked read has got nothing. */
        struct transfer *transfer = pop(thread);
        transfer_end(thread->activity, transfer, transfer->writes, 0);
    }
}
