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

static struct error *add_hook(struct activity *activity, const struct activity_hook *hook)
{
    if (hook->only_with && !kernel_symbol(activity->kernel, hook->only_with)) {
        return NULL;
    }
    struct hook_binding *binding = alloc_zeroed(sizeof(*binding));
    *binding = (struct hook_binding){activity->bindings, activity, hook};
    activity->bindings = binding;
    return probes_add(activity->probes, hook->function, on_hook, binding);
}

static struct error *attach(void *context, struct kernel *kernel, struct probes *probes)
{
    static const struct activity_hook *const tables[] = {
        process_hooks, memory_hooks, file_hooks, name_hooks,      socket_hooks,
        passage_hooks, call_hooks,   gap_hooks,  inventory_hooks,
    };
    struct activity *activity = context;
    activity->kernel = kernel;
    activity->probes = probes;
    struct error *error = calls_attach(activity);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        for (const struct activity_hook *hook = tables[i]; hook->function && !error; hook++) {
            error = add_hook(activity, hook);
        }
    }
    return error;
}

/* Only files on disks outlive the kernel. */
static void detach(void *context)
{
    struct activity *activity = context;
    activity->kernel = NULL;
    activity->probes = NULL;
    stream_act_as(activity, 0, "reboot");
    processes_end_all(activity);
    sockets_end_all(activity);
    passages_end_all(activity);
    files_after_reboot(activity);
    while (activity->bindings) {
        struct hook_binding *binding = activity->bindings;
        activity->bindings = binding->next;
        free(binding);
    }
}

static void report_damage(void *context)
{
    struct activity *activity = context;
    gva_t task = activity->task;
    const char *via = activity->via;
    /* The task may be what cannot be read. */
    stream_act_as(activity, 0, "corrupt kernel data");
    stream_emit(activity, (struct guest_event){.type = EVENT_GAP});
    stream_act_as(activity, task, via);
}

struct activity *activity_create(struct replay *replay, const struct types *spare_types,
                                 struct event_sink sink)
{
    struct activity *activity = alloc_zeroed(sizeof(*activity));
    activity->replay = replay;
    activity->sink = sink;
    activity->monitor = monitor_create(
        replay, (struct monitor_client){activity, attach, detach, report_damage, spare_types});
    return activity;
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
