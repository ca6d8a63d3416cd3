/*
 * The reference for seeking: the compatibility recording, replayed once from front to back without
 * checkpoints. Its guest takes faults and interrupts, halts, uses every device, and reboots.
 */
#pragma once

#include "support.h"

#include "replayer/checkpoints.h"

#define TO_THE_END ((struct replay_target){.kind = TARGET_END})

/* By `recount log`: the disk has been written here, and what was written is read next. */
#define AFTER_DISK_WRITE ((struct position){3836300, 0})

struct moment {
    struct position position;
    bool follows_directly; /* it is one step after the moment before */
    bool is_sample;        /* `memory` is set */
    bool is_complete;
    uint64_t elapsed;
    uint64_t cpu;
    uint64_t memory;
    uint64_t disk;
    size_t console_size;
};

struct straight_run {
    struct moment *moments;
    size_t count;
    struct buffer console;
    void *scratch_directory;
};

/* Group fixtures. The state is a struct straight_run, and the tests run in a new directory. */
int straight_run_create(void **state);
int straight_run_destroy(void **state);

/* `console` may be NULL. */
struct replay *open_seekable(const char *path, struct checkpoint_options options,
                             struct buffer *console);

static inline struct replay_target target_at(struct position position)
{
    return (struct replay_target){TARGET_POSITION, .position = position};
}

/* The first moment at `position` or after it. */
const struct moment *moment_from(const struct straight_run *run, struct position position);

void expect_moment(const struct replay *replay, const struct moment *moment);

/* Seeks to `count` samples in a random order, and checks each. */
void expect_random_seeks(const struct straight_run *run, struct replay *replay, uint64_t seed,
                         unsigned count);

/* Runs on to the end, where the replay compares all of memory and the disk with the log. */
void expect_completion(struct replay *replay);
