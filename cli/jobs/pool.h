/*
 * The scouts of --jobs, as the merge sees them. The sandbox lets it start no process, so a foreman
 * is forked beforehand, which forks them.
 */
#pragma once

#include "cli/jobs/foreman.h"
#include "proto/part_file.h"

#define POOL_MAX_JOBS 256

struct pool;

/* Returns here with `*pool`, and later in each scout with `*post`. No other thread may exist. */
struct error *pool_start(uint32_t jobs, struct pool **pool, struct post *post) MUST_CHECK;

/* Ends the scouts that are still at work, and waits for that. */
void pool_close(struct pool *pool);

/* Once. One job is left for the caller, until it first takes a part. */
struct error *pool_order(struct pool *pool, struct segment_range range) MUST_CHECK;

/* Waits for a segment's part. After a scout that failed it says so, and leaves `*part` alone. */
struct error *pool_take(struct pool *pool, struct reader *reader, const char *analyzer,
                        uint64_t segment, struct part_reader **part) MUST_CHECK;
