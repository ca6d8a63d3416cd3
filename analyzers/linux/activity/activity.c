#include "analyzers/linux/activity/internal.h"
#include "analyzers/linux/monitor.h"
#include "base/alloc.h"

#include <stdlib.h>

struct hook_binding {
    struct hook_binding *next;
    struct activity *activity;
    const struct activity_hook *hook;
};

static void on_hook(void *context, const struct kernel_call *call)
{
    const struct hook_binding *binding = context;
    struct activity *activity = binding->activity;
    bool acts_for_task = !kernel_in_interrupt(activity->kernel, call->registers);
    stream_act_as(activity, acts_for_task ? call->task : 0, binding->hook->via);
    binding->hook->handle(activity, call);
}

static bool is_needed(const struct activity *activity, const struct activity_hook *hook)
{
    return !hook->only_with || kernel_symbol(activity->kernel, hook->only_with);
}

static struct error *add_hook(struct activity *activity, const struct activity_hook *hook)
{
    if (!is_needed(activity, hook)) {
        return NULL;
    }
    struct hook_binding *binding = alloc_zeroed(sizeof(*binding));
    *binding = (struct hook_binding){activity->bindings, activity, hook};
    activity->bindings = binding;
    return probes_add(activity->probes, hook->function, on_hook, binding);
}

static struct error *add_hooks(struct activity *activity, const struct activity_hook *hooks)
{
    struct error *error = NULL;
    for (const struct activity_hook *hook = hooks; hook->function && !error; hook++) {
        error = add_hook(activity, hook);
    }
    return error;
}

static bool can_hook(const struct activity *activity, const struct activity_hook *hooks)
{
    for (const struct activity_hook *hook = hooks; hook->function; hook++) {
        if (is_needed(activity, hook) && !kernel_symbol(activity->kernel, hook->function)) {
            return false;
        }
    }
    return true;
}

/* These rest on functions that a kernel may lack or inline. Their calls then remain gaps. */
static struct error *add_asynchronous_hooks(struct activity *activity)
{
    static const char *const aio_calls[] = {
        "io_setup",      "io_destroy",           "io_submit", "io_cancel", "io_getevents",
        "io_pgetevents", "io_pgetevents_time64", NULL,
    };
    static const char *const ring_calls[] = {"io_uring_setup", "io_uring_enter", NULL};
    struct error *error = NULL;
    if (can_hook(activity, aio_hooks)) {
        calls_leave_to_hooks(activity, aio_calls);
        error = add_hooks(activity, aio_hooks);
    }
    activity->follows_rings = can_hook(activity, ring_hooks) &&
                              can_hook(activity, ring_request_hooks) &&
                              kernel_has_field(activity->kernel, FIELD_REQUEST_OPERATION) &&
                              kernel_has_field(activity->kernel, FIELD_REQUEST_RESULT);
    if (error || !activity->follows_rings) {
        return error;
    }
    calls_leave_to_hooks(activity, ring_calls);
    error = add_hooks(activity, ring_hooks);
    return error ? error : add_hooks(activity, ring_request_hooks);
}

static struct error *attach(void *context, struct kernel *kernel, struct probes *probes)
{
    static const struct activity_hook *const tables[] = {
        process_hooks,  memory_hooks,     file_hooks, name_hooks,
        socket_hooks,   passage_hooks,    copy_hooks, queue_hooks,
        metadata_hooks, inspection_hooks, gap_hooks,  inventory_hooks,
    };
    struct activity *activity = context;
    activity->kernel = kernel;
    activity->probes = probes;
    struct error *error = calls_attach(activity);
    for (size_t i = 0; i < ARRAY_SIZE(tables) && !error; i++) {
        error = add_hooks(activity, tables[i]);
    }
    if (!error) {
        error = add_asynchronous_hooks(activity);
    }
    if (error || !activity->has_unseen_past) {
        return error;
    }
    error = add_hooks(activity, standing_hooks);
    return error ? error : standing_take_all(activity);
}

/* Only files on disks outlive the kernel. */
static void detach(void *context)
{
    struct activity *activity = context;
    activity->kernel = NULL;
    activity->probes = NULL;
    /* A scout that moves to another segment finds a kernel there. */
    activity->has_unseen_past = kernel_has_started(activity->replay);
    stream_act_as(activity, 0, "reboot");
    processes_end_all(activity);
    sockets_end_all(activity);
    passages_end_all(activity);
    queues_end_all(activity);
    rings_end_all(activity);
    map_free(&activity->requests, NULL);
    files_after_reboot(activity);
    disks_after_reboot(activity);
    while (activity->bindings) {
        struct hook_binding *binding = activity->bindings;
        activity->bindings = binding->next;
        free(binding);
    }
}

static void report_damage(void *context)
{
    /* The task may be what cannot be read. */
    stream_blind_gap(context, "corrupt kernel data");
}

struct activity *activity_create(struct replay *replay, const struct types *spare_types,
                                 struct event_sink sink)
{
    struct activity *activity = alloc_zeroed(sizeof(*activity));
    activity->replay = replay;
    activity->sink = sink;
    activity->clock = CLOCK_START;
    activity->has_unseen_past = kernel_has_started(replay);
    if (!position_equal(replay_position(replay), (struct position){0})) {
        stream_blind_gap(activity, VIA_PAST);
    }
    activity->monitor = monitor_create(
        replay, (struct monitor_client){activity, attach, detach, report_damage, spare_types});
    return activity;
}

void activity_finish(struct activity *activity)
{
    memory_report_gaps(activity);
    inventory_list_disks(activity);
}

static void discard_event(void *context, const struct guest_event *event)
{
    (void)context;
    (void)event;
}

void activity_destroy(struct activity *activity)
{
    monitor_destroy(activity->monitor);
    /* The objects are still there in the guest, so the sink does not hear of their end. */
    activity->sink.handle = discard_event;
    detach(activity);
    files_free(activity);
    names_free(activity);
    map_free(&activity->inventories, NULL);
    disks_free(activity);
    free(activity);
}

bool activity_has_found_kernel(const struct activity *activity)
{
    return monitor_has_found_kernel(activity->monitor);
}

bool activity_has_given_up(const struct activity *activity)
{
    return monitor_has_given_up(activity->monitor);
}
