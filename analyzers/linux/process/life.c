#include "analyzers/linux/process/life.h"

#include "analyzers/linux/probes.h"
#include "base/alloc.h"

#include <stdlib.h>

struct life_watch {
    const struct system *system;
    struct probes *probes;
    life_event_fn *callback;
    void *context;
};

static void report(const struct life_watch *watch, enum life_event event, gva_t task)
{
    /* Another boot's kernel can have code at the same address. */
    if (!system_is_running(watch->system)) {
        return;
    }
    struct process process = process_of_task(watch->system, task);
    /* The probed functions are also called for a new thread, and to clear timers in execve. */
    if ((event == LIFE_STARTED && task != process.leader) ||
        (event == LIFE_EXITED && !process.has_exited)) {
        return;
    }
    watch->callback(watch->context, event, &process);
}

static void on_new_task(void *context, const struct kernel_call *call)
{
    report(context, LIFE_STARTED, call->arguments[0]);
}

static void on_program_loaded(void *context, const struct kernel_call *call)
{
    report(context, LIFE_EXECUTED, call->task);
}

static void on_timers_ended(void *context, const struct kernel_call *call)
{
    report(context, LIFE_EXITED, call->task);
}

struct error *life_watch_create(const struct system *system, life_event_fn *callback, void *context,
                                struct life_watch **watch)
{
    static const struct {
        const char *function;
        probe_entry_fn *callback;
    } probed[] = {
        {"wake_up_new_task", on_new_task},
        {"finalize_exec", on_program_loaded},
        {"exit_itimers", on_timers_ended},
    };
    struct life_watch *created = alloc_zeroed(sizeof(*created));
    *created = (struct life_watch){.system = system, .callback = callback, .context = context};
    struct error *error = probes_create(system->kernel, &created->probes);
    for (size_t i = 0; i < ARRAY_SIZE(probed) && !error; i++) {
        error = probes_add(created->probes, probed[i].function, probed[i].callback, created);
    }
    if (error) {
        life_watch_destroy(created);
        return error_wrap(error, "cannot watch processes in the guest's kernel");
    }
    *watch = created;
    return NULL;
}

void life_watch_destroy(struct life_watch *watch)
{
    if (watch) {
        probes_destroy(watch->probes);
        free(watch);
    }
}
