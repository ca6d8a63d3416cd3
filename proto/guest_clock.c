#include "proto/guest_clock.h"

#include <assert.h>

static uint64_t limited(unsigned __int128 time)
{
    return time < CLOCK_LIMIT ? (uint64_t)time : CLOCK_LIMIT;
}

uint64_t guest_clock_predict(const struct guest_clock *clock, uint64_t branches)
{
    unsigned __int128 distance = branches - clock->line_branches;
    uint64_t on_line = limited(clock->line_time + (distance * clock->rate >> CLOCK_RATE_SHIFT));
    return max_u64(on_line, clock->floor + 1);
}

uint64_t guest_clock_read(struct guest_clock *clock, uint64_t branches)
{
    clock->floor = guest_clock_predict(clock, branches);
    clock->next_correctable = branches + 1;
    return clock->floor;
}

void guest_clock_correct(struct guest_clock *clock, uint64_t branches,
                         struct clock_correction correction)
{
    clock->line_time = limited(clock->floor + (unsigned __int128)correction.step * CLOCK_STEP_UNIT);
    clock->line_branches = branches;
    clock->rate = correction.rate;
}

void guest_clock_reach(struct guest_clock *clock, uint64_t branches, uint64_t deadline)
{
    assert(deadline <= CLOCK_LIMIT);
    clock->floor = max_u64(clock->floor, deadline);
    clock->line_time = clock->floor;
    clock->line_branches = branches;
}
