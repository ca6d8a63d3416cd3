/*
 * The process that forks the scouts of --jobs. It reads neither the recording nor the parts.
 *
 * Its orders are each a struct segment_range: first the segments to scout. It sends their parts in
 * order, each after its size in 64 bits, which is 0 if the scout failed. Parts wait in nameless
 * files, at most two for each job. A scout takes one segment after another, since a new one would
 * have to load all of memory and translate the guest's code again.
 */
#pragma once

#include "cli/jobs/post.h"
#include "cli/jobs/range.h"

/* Until this order one job is left to the merge. */
#define FOREMAN_USE_ALL_JOBS ((struct segment_range){0, 0})
#define FOREMAN_STOP ((struct segment_range){1, 0})

/* Takes the two pipes. It returns only in a scout. */
struct post foreman_serve(uint32_t jobs, int orders, int parts);
