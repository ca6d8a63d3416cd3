/* System V and POSIX message queues. Like a pipe, a queue is one object for all its messages. */
#include "analyzers/linux/activity/transfers.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <stdlib.h>

struct queue {
    object_id object;
};

/* `address` is that of the kern_ipc_perm or of the inode. Only a POSIX queue has a `file`. */
static object_id queue_object(struct activity *activity, gva_t address, gva_t file)
{
    struct queue *queue = map_get_u64(&activity->queues, address);
    if (!queue) {
        struct object_facts facts = {.kind = OBJECT_IPC, .protocol = "queue"};
        char *path = file ? vfs_opened_path(activity->kernel, file) : NULL;
        queue = alloc_zeroed(sizeof(*queue));
        queue->object = stream_create(activity, &facts, path);
        map_put_u64(&activity->queues, address, queue);
        free(path);
    }
    return queue->object;
}

object_id queues_object(struct activity *activity, gva_t file)
{
    gva_t inode = kernel_get(activity->kernel, file, FIELD_FILE_INODE);
    bool is_queue = vfs_read_inode(activity->kernel, inode).magic == MQUEUE_MAGIC;
    return is_queue ? queue_object(activity, inode, file) : NO_OBJECT;
}

static void use_queue(struct activity *activity, gva_t task, enum transfer_side side, gva_t queue)
{
    struct thread *thread = thread_find(activity, task);
    if (transfer_of(thread, SUBJECT_QUEUE) && !thread->transfer->reads &&
        !thread->transfer->writes) {
        stream_act_as(activity, task, thread->transfer->operation);
        transfer_add_object(thread, side, queue_object(activity, queue, 0));
    }
}

/* security_msg_queue_msgsnd(queue, ...) */
static void on_send(struct activity *activity, const struct kernel_call *call)
{
    use_queue(activity, call->task, SIDE_WRITE, call->arguments[0]);
}

/* security_msg_queue_msgrcv(queue, message, receiver, ...). A sender calls it for one that waits.
 */
static void on_receive(struct activity *activity, const struct kernel_call *call)
{
    use_queue(activity, call->arguments[2], SIDE_READ, call->arguments[0]);
}

static void end_queue(struct activity *activity, struct queue *queue)
{
    if (queue) {
        stream_destroy(activity, queue->object);
        free(queue);
    }
}

static void on_free(struct activity *activity, const struct kernel_call *call)
{
    end_queue(activity, map_take_u64(&activity->queues, call->arguments[0]));
}

void queues_end_all(struct activity *activity)
{
    void **queues = map_values(&activity->queues);
    for (size_t i = 0; i < activity->queues.count; i++) {
        end_queue(activity, queues[i]);
    }
    free(queues);
    map_free(&activity->queues, NULL);
}

const struct activity_hook queue_hooks[] = {
    {"security_msg_queue_msgsnd", "msgsnd", on_send, "ksys_msgsnd"},
    {"security_msg_queue_msgrcv", "msgrcv", on_receive, "ksys_msgsnd"},
    {"security_msg_queue_free", "msgctl", on_free, "ksys_msgsnd"},
    {"mqueue_evict_inode", "close", on_free, "mqueue_file_operations"},
    {0},
};
