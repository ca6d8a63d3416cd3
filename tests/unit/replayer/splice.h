/*
 * Adjacent cuts, spliced together, make a recording with boundaries wherever a test wants them, and
 * with whatever lie it wants in a checkpoint.
 */
#pragma once

#include "straight_run.h"

#define SPLICE_MAX_CUTS 8

enum lie {
    NO_LIE,
    LIE_IN_MACHINE,
    LIE_IN_CLOCK,
    LIE_IN_CHECKS,
    LIE_IN_MEMORY,
    LIE_IN_DISK,
    LIE_IN_LAST_MEMORY,
};

struct error *splice_cut(const char *source, struct replay_target from, struct replay_target until,
                         const char *path);

/* Its segments are numbered from 1. A lie is in the checkpoint of number 3, or of the last. */
void splice_join(const char *path, const char *const *cuts, size_t count, enum lie lie);
