/*
 * Guest time, as a function of the branch count and the log alone, so that the recorder and the
 * replayer compute the same values. This arithmetic is part of the recording format.
 *
 * Time is predicted along a line. A timer input starts a new line from its deadline, which costs
 * nothing in the log; a correction starts one wherever the recorder says. A prediction that the
 * guest has not read commits nothing, so a correction can undo an overshoot.
 */
#pragma once

#include "base/util.h"

#define CLOCK_STEP_UNIT UINT64_C(1000) /* nanoseconds */
#define CLOCK_RATE_SHIFT 4

/* Predictions stop rising here, 146 years in, so that no sum wraps whatever a log says. */
#define CLOCK_LIMIT BIT(62)

struct clock_correction {
    uint64_t step; /* past the floor, in CLOCK_STEP_UNIT */
    uint32_t rate; /* nanoseconds a branch, shifted left by CLOCK_RATE_SHIFT */
};

/* A zeroed struct is the clock of a new machine. */
struct guest_clock {
    uint64_t floor; /* the latest time that the guest knows of: a reading or a deadline */
    uint64_t line_time;
    uint64_t line_branches;
    uint32_t rate;
    uint64_t next_correctable; /* the branch count after that of the last reading */
};

/* What a reading at `branches` would be. Branch counts never decrease from call to call. */
uint64_t guest_clock_predict(const struct guest_clock *clock, uint64_t branches);

/* Gives the guest a reading, which is greater than every earlier reading and deadline. */
uint64_t guest_clock_read(struct guest_clock *clock, uint64_t branches);

/* Only the first reading at a branch count can be corrected, so the count identifies it. */
static inline bool guest_clock_can_correct(const struct guest_clock *clock, uint64_t branches)
{
    return branches >= clock->next_correctable;
}

void guest_clock_correct(struct guest_clock *clock, uint64_t branches,
                         struct clock_correction correction);

/* For a timer input. `deadline` is at most CLOCK_LIMIT. */
void guest_clock_reach(struct guest_clock *clock, uint64_t branches, uint64_t deadline);
