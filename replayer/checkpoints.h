/*
 * Moving a replay to any position, backwards too. Public.
 *
 * As a replay runs it takes checkpoints: the CPU, the devices, the log's place, and the memory and
 * disk blocks that changed. They are thinned to fit a budget, and kept between runs in a cache
 * outside the recording. A cache that is stale or damaged is rebuilt, and one that cannot be
 * written is bypassed. Seeking needs checkpoints enabled, and is not for a hook to do.
 */
#pragma once

#include "replayer/replay.h"

/* A zeroed struct selects the defaults. */
struct checkpoint_options {
    const char *cache_directory;
    bool no_cache; /* keep nothing between runs */
    uint64_t memory_budget;
    uint64_t cache_size;      /* of the whole directory */
    uint64_t branch_interval; /* spaces checkpoints by branches, in place of the time they take */
    /* Asked every few milliseconds during replay_seek() and replay_run(). True stops them. */
    bool (*is_interrupted)(void *context);
    void *context;
};

/* NULL, unless the recording is sealed: then the key of every private_file that is kept for it. */
const uint8_t *replay_cache_key(const struct replay *replay);

/* Call before the first run. It opens every file that it will need, so a sandbox can follow. */
struct error *replay_enable_checkpoints(struct replay *replay,
                                        const struct checkpoint_options *options) MUST_CHECK;

/*
 * Goes to `target`, or to the end if that comes first, and fails as replay_run() does. No hook
 * fires and the console is silent on the way. Hooks stay in place, and one on the instruction at
 * the target has yet to fire. After reaching the end, or a failure, seeking back still works.
 */
struct error *replay_seek(struct replay *replay, struct replay_target target) MUST_CHECK;

/* Seeks to just before the last instruction or delivery. At the start it stays there. */
struct error *replay_step_back(struct replay *replay) MUST_CHECK;

/* The latest position strictly before `position` that a seek reaches without running. */
struct position replay_checkpoint_before(const struct replay *replay, struct position position);

/* Adds the current position to the index if there is room, for a place that every run visits. */
void replay_keep_position(struct replay *replay);

/*
 * Ends seeking, and leaves the machine and its disks independent of the cache. It does nothing if
 * checkpoints are not enabled. Call it before a run that must see each event just once: to repair a
 * damaged cache the replay seeks to where it is, and so passes that position's inputs unobserved.
 */
struct error *replay_finish_checkpoints(struct replay *replay) MUST_CHECK;

struct checkpoint_summary {
    size_t cached_count;
    uint64_t memory_bytes;
    uint64_t cache_bytes;
    const char *cache_problem; /* why new checkpoints do not reach the cache, or NULL */
};

struct checkpoint_summary replay_summarize_checkpoints(const struct replay *replay);
