#include "cli/collection.h"

#include "analyzers/linux/activity/activity.h"
#include "base/alloc.h"
#include "cli/position.h"
#include "cli/progress.h"
#include "cli/reading.h"

#include <stdlib.h>

struct collection {
    struct replay *replay;
    struct store *store;
    struct error *ending;
    uint64_t start_time;
};

const struct option_spec collection_options[] = {
    {0},
};

struct error *collection_open(const char *recording, const struct collection_settings *settings,
                              struct collection **collection)
{
    struct collection *opened = alloc_zeroed(sizeof(*opened));
    *collection = opened;
    return reading_open_unconfined(recording, &settings->engine, NULL, NULL, &opened->replay);
}

void collection_close(struct collection *collection)
{
    if (collection) {
        store_close(collection->store);
        replay_close(collection->replay);
        error_free(collection->ending);
        free(collection);
    }
}

struct error *collection_fill(struct collection *collection, struct store **store)
{
    struct replay *replay = collection->replay;
    collection->start_time = replay_time(replay);
    *store = collection->store = store_create();
    struct activity *activity = activity_create(replay, store_sink(*store));
    struct progress progress;
    progress_start(&progress, replay, "tracing");
    collection->ending = replay_run(replay, (struct replay_target){.kind = TARGET_END});
    progress_clear(&progress);
    bool has_events = activity_has_found_kernel(activity);
    activity_destroy(activity);
    struct error *error = store_finish(*store);
    if (error || has_events) {
        return error;
    }
    if (collection->ending) {
        return collection_ending(collection, (struct replay_target){.kind = TARGET_END});
    }
    return error_new(ERROR_FAILED, "no Linux kernel had started in the guest by position %s",
                     position_text(replay_position(replay)).text);
}

static uint64_t time_of(const struct collection *collection, struct replay_target target)
{
    return target.nanoseconds + (target.kind == TARGET_ELAPSED ? collection->start_time : 0);
}

struct error *collection_resolve(struct collection *collection, struct replay_target target,
                                 struct position *position)
{
    if (target.kind == TARGET_END || target.kind == TARGET_POSITION) {
        *position = target.kind == TARGET_END ? POSITION_END : target.position;
        return NULL;
    }
    return store_position_before(collection->store, time_of(collection, target), position);
}

struct error *collection_ending(const struct collection *collection, struct replay_target target)
{
    const struct error *ending = collection->ending;
    bool stops_short = target.kind == TARGET_POSITION
                           ? position_before(target.position, replay_position(collection->replay))
                           : target.kind != TARGET_END &&
                                 time_of(collection, target) < replay_time(collection->replay);
    return ending && !stops_short ? error_new(ending->kind, "%s", ending->message) : NULL;
}
