/*
 * --jobs, --part and --merge: a command that replays a whole recording, as a scout of one segment
 * or as the merge; see replayer/parts.h. A command calls, in this order:
 *
 *   jobs_start(), before it opens or starts anything
 *   jobs_open(), before the sandbox
 *   jobs_begin(), before it adds hooks
 *   jobs_end(), after the run and the last read of the guest
 *   jobs_close()
 *
 * Without those options the jobs are NULL, and the rest do nothing.
 */
#pragma once

#include "cli/position.h"

#define JOBS_CANNOT_FOLLOW \
    "--follow goes in one pass, so it cannot go with --jobs, --part or --merge"

struct jobs;

struct segment_choice {
    uint64_t number;
    bool is_given;
};

/* It may be longer than a struct string_list, and owns `items`. */
struct path_list {
    const char **items;
    size_t count;
    size_t capacity;
};

struct jobs_settings {
    uint32_t count;
    struct segment_choice part;
    const char *part_path;
    struct path_list merged;
    bool shows_statistics;
};

option_parser option_segment; /* struct segment_choice */

/* Into a struct jobs_settings. */
extern const struct option_spec jobs_options[];

bool jobs_are_wanted(const struct jobs_settings *settings);

/* `analyzer` names what parts are for. With --jobs this returns in each scout too, as fork() does.
 */
struct error *jobs_start(const struct jobs_settings *settings, const char *analyzer,
                         struct jobs **started) MUST_CHECK;

/* A scout ignores --from and --at, keeps no cache, and prints no result. */
bool jobs_is_scout(const struct jobs *jobs);

/* Checks the parts that are given, or creates the one to be made. */
struct error *jobs_open(struct jobs *jobs, struct replay *replay, struct optional_target from,
                        struct replay_target at) MUST_CHECK;

/* Takes a scout to its segment, or sets the other jobs to work. */
struct error *jobs_begin(struct jobs *jobs) MUST_CHECK;

/* `ending` is what the run returned. In a scout this finishes the part, and exits. */
void jobs_end(struct jobs *jobs, const struct error *ending);

void jobs_close(struct jobs *jobs);
