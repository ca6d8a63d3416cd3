/*
 * The stream of events of one recording, kept so that it can be gone through any number of times.
 * Any number of stores can be open at once. One thread uses a store.
 */
#pragma once

#include "analyzers/events.h"
#include "base/error.h"

struct store;

/* A store that lives in memory alone. Send it the events, then call store_finish(). */
struct store *store_create(void);
struct event_sink store_sink(struct store *store);
struct error *store_finish(struct store *store) MUST_CHECK;
void store_close(struct store *store);

/*
 * Plays the events at or before `until`, which may be POSITION_END. The end of a flow comes with
 * the `source` and `object` of its start. A sink must not use the store that calls it.
 */
struct error *store_play(struct store *store, struct position until,
                         struct event_sink sink) MUST_CHECK;

/* The same events, last first. */
struct error *store_play_backwards(struct store *store, struct position until,
                                   struct event_sink sink) MUST_CHECK;

/* Only EVENT_NAME and EVENT_SYMLINK, of the whole stream. The flows cost nothing here. */
struct error *store_play_names(struct store *store, struct event_sink sink) MUST_CHECK;

/* Likewise all that is not the start or end of a flow, up to `until`. */
struct error *store_play_objects(struct store *store, struct position until,
                                 struct event_sink sink) MUST_CHECK;

/* The position of the last event before `time`, in nanoseconds since 1970; zero if none is. */
struct error *store_position_before(struct store *store, uint64_t time,
                                    struct position *position) MUST_CHECK;
