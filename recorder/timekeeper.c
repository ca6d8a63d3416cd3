#include "recorder/timekeeper.h"

/* A shorter sample is mostly noise. */
#define MIN_SAMPLE_BRANCHES 1024
/* A microsecond a branch. Slower than that, the host was doing something else. */
#define MAX_RATE (UINT64_C(1000) << CLOCK_RATE_SHIFT)

static uint32_t choose_rate(const struct timekeeper *keeper, uint64_t branches, uint64_t host_time)
{
    uint64_t rate = keeper->clock.rate;
    uint64_t distance = branches - keeper->sample_branches;
    if (distance >= MIN_SAMPLE_BRANCHES) {
        rate = ((host_time - keeper->sample_time) << CLOCK_RATE_SHIFT) / distance;
    }
    /* A guest that has seen the future cannot go back, so it goes slowly until the host is level.
     */
    if (keeper->clock.floor > host_time) {
        rate /= 2;
    }
    return min_u64(rate, MAX_RATE);
}

bool timekeeper_correct(struct timekeeper *keeper, uint64_t branches, uint64_t host_time,
                        struct clock_correction *correction)
{
    struct guest_clock *clock = &keeper->clock;
    uint64_t predicted = guest_clock_predict(clock, branches);
    uint64_t error = max_u64(predicted, host_time) - min_u64(predicted, host_time);
    if (error <= CLOCK_TOLERANCE || !guest_clock_can_correct(clock, branches)) {
        return false;
    }
    *correction = (struct clock_correction){
        .step = (max_u64(host_time, clock->floor) - clock->floor) / CLOCK_STEP_UNIT,
        .rate = choose_rate(keeper, branches, host_time),
    };
    guest_clock_correct(clock, branches, *correction);
    timekeeper_resume(keeper, branches, host_time);
    return true;
}

void timekeeper_resume(struct timekeeper *keeper, uint64_t branches, uint64_t host_time)
{
    keeper->sample_time = host_time;
    keeper->sample_branches = branches;
}
