/*
 * An analyzer that writes down all that its hooks see. A fickle one keeps changing its hooks, by
 * dice that depend on its whole past, so a scout of it guesses wrongly.
 */
#pragma once

#include "support.h"

#include "replayer/hooks.h"

#define OBSERVER_PLACES 8

/* Where hooks are worth putting. */
struct habitat {
    gpa_t frames[OBSERVER_PLACES];
    gva_t instructions[OBSERVER_PLACES];
};

struct observer {
    const struct habitat *habitat;
    uint64_t dice;
    uint64_t events_per_whim; /* on average. With 0 it hooks all but the frames, for good */

    struct buffer diary; /* a line for each event */
    struct replay *replay;
    struct hook *privilege;
    struct hook *audit;
    struct hook *instructions[OBSERVER_PLACES];
};

/* Set the first three members, and zero the others. The hooks go with the replay. */
void observer_attach(struct observer *observer, struct replay *replay);
