/* Hooks on the turns in the lives of one boot's processes. They keep no state, so seeks are safe.
 */
#pragma once

#include "analyzers/linux/process/process.h"

struct life_watch;

enum life_event {
    LIFE_STARTED,  /* created, and yet to run */
    LIFE_EXECUTED, /* the new program is loaded, and yet to run */
    LIFE_EXITED,   /* the last thread is ending, and still has the memory */
};

typedef void life_event_fn(void *context, enum life_event event, const struct process *process);

/* The system must be running. */
struct error *life_watch_create(const struct system *system, life_event_fn *callback, void *context,
                                struct life_watch **watch) MUST_CHECK;
void life_watch_destroy(struct life_watch *watch);
