/*
 * A task exists from its first waking until it is released, and whenever it gets the CPU. Patrols
 * compare that with the kernel's lists. They run at context switches and on the way to user mode,
 * where a machine with one CPU holds no spin lock, so that no list is half changed.
 */
#include "analyzers/linux/detection/internal.h"

#include "base/alloc.h"

#include <stdlib.h>

/* The beats of patrols. The first keeps their share of a busy guest's time small. */
#define PATROL_BRANCHES_PER_ITEM 4096
#define PATROL_NANOSECONDS (NS_PER_SECOND / 100)

#define EXIT_DEAD 0x10
#define NODE_TAG_MASK 3
#define NODE_TAG 2
#define MAX_TABLE_DEPTH 8

struct known_task *tasks_find(struct watch *watch, gva_t address)
{
    struct known_task *task = map_get_u64(&watch->tasks, address);
    if (task || address == watch->first_task ||
        (watch_get(watch, address, WATCH_TASK_EXIT_STATE) & EXIT_DEAD)) {
        return task;
    }
    task = alloc_zeroed(sizeof(*task));
    task->watch = watch;
    task->address = address;
    task->privileges = privileges_of_task(watch, address);
    map_put_u64(&watch->tasks, address, task);
    return task;
}

/* What the table from which /proc is listed has for `number`. It is an XArray. */
static gva_t look_up_pid(const struct watch *watch, uint32_t number)
{
    struct member slots = watch->layout[WATCH_NODE_SLOTS];
    uint64_t slot_count = max_u64(slots.size / sizeof(gva_t), 1);
    gva_t entry = watch_get(watch, watch->first_pid_namespace, WATCH_PID_TABLE);
    for (unsigned i = 0; i < MAX_TABLE_DEPTH && (entry & NODE_TAG_MASK) == NODE_TAG; i++) {
        gva_t node = entry - NODE_TAG;
        uint64_t shift = min_u64(watch_get(watch, node, WATCH_NODE_SHIFT), 32);
        uint64_t slot = ((uint64_t)number >> shift) % slot_count;
        entry = kernel_read_pointer(watch->kernel, node + slots.offset + slot * sizeof(gva_t));
    }
    return entry;
}

static bool has_pid(const struct watch *watch, gva_t task)
{
    gva_t pid = look_up_pid(watch, system_get(watch->system, task, SYSTEM_TASK_TID));
    return pid && kernel_get(watch->kernel, pid, FIELD_PID_TASKS) ==
                      kernel_member(watch->kernel, task, FIELD_TASK_PID_LINKS);
}

/* Reports each absence once, when it begins. */
static void note_absence(const struct known_task *task, bool *was_absent, bool is_absent,
                         const char *list)
{
    const struct watch *watch = task->watch;
    if (is_absent && !*was_absent) {
        struct finding finding = report_begin(watch, FINDING_HIDDEN_PROCESS, task->address,
                                              "exists, but is missing from the kernel's lists");
        report_text(&finding, "missing_from", "%s", list);
        report_number(&finding, "tid", system_get(watch->system, task->address, SYSTEM_TASK_TID));
        report_address(&finding, "task", task->address);
        report_send(watch, &finding);
    }
    *was_absent = is_absent;
}

static void adopt_threads(struct watch *watch, gva_t leader)
{
    const struct system *system = watch->system;
    gva_t signal = system_get(system, leader, SYSTEM_TASK_SIGNAL);
    size_t count;
    gva_t *threads = system_read_list(system, system_member(system, signal, SYSTEM_SIGNAL_THREADS),
                                      SYSTEM_TASK_THREAD_LINK, &count);
    for (size_t i = 0; i < count; i++) {
        tasks_find(watch, threads[i]);
    }
    free(threads);
}

static void mark_listed(struct watch *watch, bool is_first_patrol)
{
    gva_t head = system_member(watch->system, watch->first_task, SYSTEM_TASK_LIST);
    size_t count;
    gva_t *leaders = system_read_list(watch->system, head, SYSTEM_TASK_LIST, &count);
    for (size_t i = 0; i < count; i++) {
        if (is_first_patrol) {
            adopt_threads(watch, leaders[i]);
        }
        struct known_task *task = map_get_u64(&watch->tasks, leaders[i]);
        if (task) {
            task->listed_in = watch->patrol_count;
        }
    }
    free(leaders);
}

static void patrol(struct watch *watch)
{
    bool is_first = watch->patrol_count++ == 0;
    if (is_first) {
        known_modules_adopt(watch);
    }
    mark_listed(watch, is_first);
    void **tasks = map_values(&watch->tasks);
    for (size_t i = 0; i < watch->tasks.count; i++) {
        struct known_task *task = tasks[i];
        bool is_unlisted =
            task->listed_in != watch->patrol_count &&
            kernel_get(watch->kernel, task->address, FIELD_TASK_LEADER) == task->address;
        note_absence(task, &task->is_unlisted, is_unlisted, "task list");
        note_absence(task, &task->lacks_pid, !has_pid(watch, task->address), "PID table");
        privileges_check(task, false);
    }
    free(tasks);
    known_modules_patrol(watch);
    guard_patrol(watch);
}

/* The period is a power of two, so an analysis that knows of fewer items patrols here as well. */
static void patrol_if_due(struct watch *watch)
{
    uint64_t items = max_u64(watch->tasks.count + watch->modules.count, 1);
    struct guest_moment period = {PATROL_BRANCHES_PER_ITEM * BIT(63 - __builtin_clzll(items)),
                                  PATROL_NANOSECONDS};
    if (watch_passes_beat(watch, &watch->last_chance, period) || watch->is_patrol_wanted) {
        watch->is_patrol_wanted = false;
        patrol(watch);
    }
}

static void on_privilege(void *context)
{
    struct watch *watch = context;
    struct guest_registers registers;
    replay_get_registers(watch->replay, &registers);
    if (registers.cpl == 0) {
        return;
    }
    kernel_begin_reading(watch->kernel);
    struct known_task *task = tasks_find(watch, kernel_running_task(watch->kernel));
    if (task) {
        privileges_check(task, true);
    }
    patrol_if_due(watch);
    kernel_end_reading(watch->kernel);
}

static void on_switch(void *context, const struct kernel_call *call)
{
    tasks_find(context, call->arguments[1]);
    patrol_if_due(context);
}

static void on_new_task(void *context, const struct kernel_call *call)
{
    struct known_task *parent = tasks_find(context, call->task);
    struct known_task *child = tasks_find(context, call->arguments[0]);
    if (parent && child) {
        privileges_check(parent, false);
        child->program_start = parent->program_start;
    }
}

static void on_release(void *context, const struct kernel_call *call)
{
    struct watch *watch = context;
    free(map_take_u64(&watch->tasks, call->arguments[0]));
}

struct error *tasks_attach(struct watch *watch)
{
    static const struct probe_spec probes[] = {
        {"wake_up_new_task", on_new_task},
        /* release_task() calls this for each task that it releases, which may be two. */
        {"cgroup_release", on_release},
        {"__switch_to", on_switch},
        {0},
    };
    watch->is_patrol_wanted = true;
    watch->privilege_hook = hook_privilege(watch->replay, on_privilege, watch);
    return probes_add_all(watch->probes, probes, watch);
}

void tasks_detach(struct watch *watch)
{
    if (watch->privilege_hook) {
        hook_remove(watch->replay, watch->privilege_hook);
    }
    map_free(&watch->tasks, free);
}
