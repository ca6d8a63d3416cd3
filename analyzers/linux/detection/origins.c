/*
 * The kernel's record of a frame says what it holds. Anonymous memory starts out as zeros, so code
 * in it was written, however it got there and wherever it has been swapped since. The same goes
 * for a file that never had a name. Other files are judged by when they were open for writing.
 */
#include "analyzers/linux/detection/internal.h"

#include "analyzers/linux/frames.h"
#include "analyzers/linux/task.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <stdlib.h>
#include <sys/stat.h>

#define PAGE_IS_TAIL 1
#define MAPPING_IS_ANONYMOUS 1

struct file_writer {
    struct actor actor;
    uint64_t start_time;       /* of the process, since PIDs are used again */
    struct position last_open; /* the latest at which the file was seen open for writing */
};

struct origins {
    struct frames frames;
    struct range image; /* physical; it holds the vDSO and the page of zeros */
    struct map writers; /* by vfs_identity */
};

static uint64_t start_time_of(const struct watch *watch, gva_t task)
{
    return system_get(watch->system, kernel_get(watch->kernel, task, FIELD_TASK_LEADER),
                      SYSTEM_TASK_START_TIME);
}

static void note_file(struct watch *watch, const struct kernel_call *call, bool is_opening)
{
    const struct kernel *kernel = watch->kernel;
    gva_t file = call->arguments[0];
    if (!vfs_is_writable(kernel, file)) {
        return;
    }
    gva_t inode = kernel_get(kernel, file, FIELD_FILE_INODE);
    struct vfs_inode facts = vfs_read_inode(kernel, inode);
    if (!S_ISREG(facts.mode) || facts.storage == STORAGE_NONE) {
        return;
    }
    struct vfs_identity identity = vfs_identify(kernel, inode);
    struct file_writer *writer = map_get(&watch->origins->writers, &identity, sizeof(identity));
    /* The kernel itself unpacks the initramfs. */
    if ((is_opening || !writer) && kernel_get(kernel, call->task, FIELD_TASK_MM)) {
        if (!writer) {
            writer = alloc_zeroed(sizeof(*writer));
            map_put(&watch->origins->writers, &identity, sizeof(identity), writer);
        }
        writer->actor = task_actor(kernel, call->task);
        writer->start_time = start_time_of(watch, call->task);
    }
    if (writer) {
        writer->last_open = replay_position(watch->replay);
    }
}

static void on_open(void *context, const struct kernel_call *call)
{
    note_file(context, call, true);
}

static void on_close(void *context, const struct kernel_call *call)
{
    note_file(context, call, false);
}

static bool is_recent(struct watch *watch, gva_t task, const struct file_writer *writer)
{
    const struct known_task *known = tasks_find(watch, task);
    return !known || position_before(known->program_start, writer->last_open) ||
           (writer->actor.pid == kernel_get(watch->kernel, task, FIELD_TASK_TGID) &&
            writer->start_time == start_time_of(watch, task));
}

static struct origin origin_of_file(struct watch *watch, gva_t task, gva_t inode)
{
    const struct kernel *kernel = watch->kernel;
    struct vfs_identity identity = vfs_identify(kernel, inode);
    const struct file_writer *writer =
        map_get(&watch->origins->writers, &identity, sizeof(identity));
    struct origin origin = {ORIGIN_INSTALLED, writer ? &writer->actor : NULL};
    gva_t dentry;
    if (vfs_dentries(kernel, inode, &dentry, 1) && !vfs_has_parent(kernel, dentry)) {
        origin.kind = ORIGIN_SHARED;
    } else if ((int32_t)watch_get(watch, inode, WATCH_INODE_WRITERS) > 0 ||
               (writer && (is_recent(watch, task, writer) ||
                           kernel_get(kernel, inode, FIELD_INODE_LINKS) == 0))) {
        origin.kind = ORIGIN_FILE;
    }
    return origin;
}

struct origin origins_find(struct watch *watch, gva_t task, gpa_t physical)
{
    const struct origins *origins = watch->origins;
    gva_t page = frames_start(watch->kernel, &origins->frames) +
                 physical / GUEST_PAGE_SIZE * origins->frames.entry_size;
    gva_t head = watch_get(watch, page, WATCH_PAGE_HEAD);
    gva_t mapping =
        watch_get(watch, head & PAGE_IS_TAIL ? head - PAGE_IS_TAIL : page, WATCH_PAGE_MAPPING);
    if (!mapping) {
        bool is_kernels = range_has(origins->image, physical);
        return (struct origin){.kind = is_kernels ? ORIGIN_INSTALLED : ORIGIN_DRIVER};
    }
    if (mapping & MAPPING_IS_ANONYMOUS) {
        return (struct origin){.kind = ORIGIN_PRIVATE};
    }
    return origin_of_file(watch, task, kernel_get(watch->kernel, mapping, FIELD_MAPPING_INODE));
}

struct error *origins_attach(struct watch *watch)
{
    static const struct probe_spec probes[] = {
        {"security_file_open", on_open},
        {"locks_remove_file", on_close},
        {0},
    };
    struct origins *origins = watch->origins = alloc_zeroed(sizeof(*origins));
    struct error *error = frames_probe(watch->kernel, &origins->frames);
    if (error) {
        return error;
    }
    if (!kernel_translate(watch->kernel, watch->image.start, &origins->image.start)) {
        return error_new(ERROR_FAILED, "its symbols do not show where its image is");
    }
    origins->image.end = origins->image.start + (watch->image.end - watch->image.start);
    return probes_add_all(watch->probes, probes, watch);
}

void origins_detach(struct watch *watch)
{
    if (watch->origins) {
        map_free(&watch->origins->writers, free);
        free(watch->origins);
    }
}
