/*
 * Follows classified data through a stream of events. An object that has held it stays classified.
 *
 * A transfer takes effect when it completes, so one that fails moves nothing. But while it is open
 * it may already have moved a part. So when a flow completes, its source counts as classified if
 * a chain of open flows leads to it from a classified object, and that chain takes effect too.
 * A connection takes effect as soon as its source is classified.
 */
#pragma once

#include "analyzers/events.h"

struct propagation;

/* An object as it is now. A classified one lives as long as the propagation. */
struct holder {
    object_id id;
    struct object_facts facts;
    char *path;
    bool is_unlinked;
    bool is_destroyed;

    /* How it became classified. A secret came from nothing. */
    const struct holder *from;
    struct occasion since;
    char *first_path;
    bool is_unfinished; /* by a transfer that was still open when the stream ended */
    uint64_t bytes;     /* that transfers from classified objects put in it */
};

enum finding_type {
    FINDING_ADD,
    FINDING_FLOW, /* the first from this source to an object that is already classified */
    FINDING_RENAME,
    FINDING_REMOVE,
    FINDING_GAP,
};

struct finding {
    enum finding_type type;
    struct occasion occasion;
    /* For a gap, the classified object whose data may have moved, or NULL if it may be any. */
    const struct holder *object;
    const struct holder *from;
    const char *old_name; /* for a rename: the path, or the command of a process */
};

struct finding_sink {
    void (*handle)(void *context, const struct finding *finding);
    void *context;
};

struct propagation *propagation_create(struct finding_sink sink);
void propagation_destroy(struct propagation *propagation);

void propagation_handle(struct propagation *propagation, const struct guest_event *event);

/* Makes a secret of `object`, as of the last event. Does nothing unless the object exists. */
void propagation_add_secret(struct propagation *propagation, object_id object);

/* Ends the stream. Writes that are still open take effect, as they have handed over a part. */
void propagation_finish(struct propagation *propagation);

/* Every object that has been classified, in the order of that. */
const struct holder *const *propagation_history(const struct propagation *propagation,
                                                size_t *count);
