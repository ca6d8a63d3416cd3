/*
 * Turns what a Linux guest does into the stream of analyzers/events.h. Create it before the
 * replay runs; it borrows the replay and calls the sink from the replay's hooks.
 */
#pragma once

#include "analyzers/events.h"
#include "replayer/replay.h"

struct activity;

struct activity *activity_create(struct replay *replay, struct event_sink sink);
void activity_destroy(struct activity *activity);

/* False if no kernel has started yet, in which case the empty stream means nothing. */
bool activity_has_found_kernel(const struct activity *activity);
