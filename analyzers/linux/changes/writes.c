/*
 * Content. Before a file system changes a file's data it has the file's time updated and its
 * privileges dropped, whether for write(), splice(), io_uring, fallocate(), a reflink or a fault in
 * a mapping. Those few helpers are hooked, and not the many ways to reach them.
 */
#include "analyzers/linux/changes/watcher.h"
#include "analyzers/linux/process/mappings.h"
#include "analyzers/linux/process/process.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"
#include "replayer/parts.h"

#include <stdlib.h>
#include <sys/stat.h>

static void free_writers(void *value)
{
    if (value) {
        map_free(value, NULL);
        free(value);
    }
}

void writes_forget(struct changes *changes, gva_t inode)
{
    free_writers(map_take_u64(&changes->writers, inode));
}

void writes_forget_all(struct changes *changes)
{
    map_free(&changes->writers, free_writers);
}

/* Says yes once for each process, open file and kind. */
static bool is_news(struct changes *changes, enum change_kind kind, gva_t task, gva_t file,
                    gva_t inode)
{
    struct map *writers = map_get_u64(&changes->writers, inode);
    if (!writers) {
        writers = alloc_zeroed(sizeof(*writers));
        map_put_u64(&changes->writers, inode, writers);
    }
    const uint64_t key[] = {kind, file, kernel_get(changes->kernel, task, FIELD_TASK_TGID)};
    if (map_get(writers, key, sizeof(key))) {
        return false;
    }
    map_put(writers, key, sizeof(key), writers);
    return true;
}

static void note(struct changes *changes, enum change_kind kind, gva_t task, gva_t file)
{
    const struct kernel *kernel = changes->kernel;
    gva_t inode = kernel_get(kernel, file, FIELD_FILE_INODE);
    struct vfs_inode state = vfs_read_inode(kernel, inode);
    bool has_content = S_ISREG(state.mode) || S_ISBLK(state.mode);
    if (has_content && state.links > 0 && changes_concern(changes, inode) &&
        is_news(changes, kind, task, file, inode)) {
        changes_report(changes, changes_describe(changes, kind, task, inode),
                       kernel_get(kernel, file, FIELD_FILE_DENTRY));
    }
}

/* file_modified(file), and others with that argument. */
static void on_write(void *context, const struct kernel_call *call)
{
    note(context, CHANGE_WRITTEN, call->task, call->arguments[0]);
}

/* kiocb_modified(kiocb) */
static void on_request(void *context, const struct kernel_call *call)
{
    struct changes *changes = context;
    note(changes, CHANGE_WRITTEN, call->task,
         kernel_get(changes->kernel, call->arguments[0], FIELD_KIOCB_FILE));
}

/* security_file_free(file), after which its address may be another's. */
static void on_close(void *context, const struct kernel_call *call)
{
    struct changes *changes = context;
    gva_t file = call->arguments[0];
    bool may_have_writers =
        changes->writers.count > 0 || replay_is_scouting(kernel_replay(changes->kernel));
    if (may_have_writers && vfs_is_writable(changes->kernel, file)) {
        writes_forget(changes, kernel_get(changes->kernel, file, FIELD_FILE_INODE));
    }
}

static bool can_change_file(gva_t file, uint64_t flags)
{
    return file && (flags & MAPPING_SHARED) && (flags & MAPPING_WRITE);
}

/*
 * perf_event_mmap(vma), once mmap() or mprotect() has succeeded. A file in memory needs no writing
 * back, so a page that a load has faulted in takes stores with no further fault.
 */
static void on_map(void *context, const struct kernel_call *call)
{
    struct changes *changes = context;
    const struct kernel *kernel = changes->kernel;
    gva_t file = changes_get(changes, call->arguments[0], CHANGES_VMA_FILE);
    if (can_change_file(file, changes_get(changes, call->arguments[0], CHANGES_VMA_FLAGS)) &&
        vfs_read_inode(kernel, kernel_get(kernel, file, FIELD_FILE_INODE)).storage !=
            STORAGE_DISK) {
        note(changes, CHANGE_MAPPED, call->task, file);
    }
}

static void report_mappings_of(struct changes *changes, const struct system *system,
                               const struct process *process)
{
    size_t count;
    struct mapping *mappings = mappings_list(system, process->mm, &count);
    for (size_t i = 0; i < count; i++) {
        if (can_change_file(mappings[i].file, mappings[i].flags)) {
            note(changes, CHANGE_MAPPED, process->task, mappings[i].file);
        }
    }
    free(mappings);
}

struct error *writes_report_mappings(struct changes *changes)
{
    struct system *system;
    struct error *error = system_open(changes->kernel, &system);
    if (error) {
        return error;
    }
    size_t count;
    struct process *processes = process_list(system, &count);
    for (size_t i = 0; i < count; i++) {
        if (processes[i].mm) {
            report_mappings_of(changes, system, &processes[i]);
        }
    }
    free(processes);
    system_close(system);
    return NULL;
}

const struct probe_spec write_hooks[] = {
    {"file_modified", on_write},
    {"file_remove_privs", on_write},
    {"file_update_time", on_write},
    {"kiocb_modified", on_request},
    {"security_file_free", on_close},
    {"perf_event_mmap", on_map},
    {0},
};
