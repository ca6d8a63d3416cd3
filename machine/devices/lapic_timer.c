#include "machine/devices/lapic_timer.h"

#include <assert.h>

static_assert(CPU_CRYSTAL_HZ == NS_PER_SECOND && CPU_TSC_HZ == NS_PER_SECOND,
              "ticks and guest time are used interchangeably");

#define DIVIDE_LOW_BITS 0x3u
#define DIVIDE_HIGH_BIT 0x8u

/* Faster periodic events merge, as they would in the IRR, so that they cannot flood the log. */
#define MIN_EVENT_INTERVAL_NS 100000

/* Nanoseconds per count. */
static uint64_t divisor(const struct lapic_timer *timer)
{
    unsigned code = (timer->divide_configuration & DIVIDE_LOW_BITS) |
                    (timer->divide_configuration & DIVIDE_HIGH_BIT) >> 1;
    return BIT((code + 1) % 8);
}

static uint64_t period(const struct lapic_timer *timer)
{
    return timer->initial_count * divisor(timer);
}

static bool is_count_mode(enum lapic_timer_mode mode)
{
    return mode == TIMER_ONE_SHOT || mode == TIMER_PERIODIC;
}

static uint32_t count_at(const struct lapic_timer *timer, uint64_t now)
{
    uint64_t remaining = 0;
    if (now < timer->zero_time) {
        remaining = (timer->zero_time - now - 1) % period(timer) + 1;
    } else if (timer->mode == TIMER_PERIODIC) {
        remaining = period(timer) - (now - timer->zero_time) % period(timer);
    }
    return (remaining + divisor(timer) - 1) / divisor(timer);
}

void lapic_timer_set_mode(struct lapic_timer *timer, enum lapic_timer_mode mode)
{
    bool keeps_counting = is_count_mode(mode) && is_count_mode(timer->mode);
    if (mode != timer->mode && !keeps_counting) {
        *timer = (struct lapic_timer){.divide_configuration = timer->divide_configuration};
    }
    timer->mode = mode;
}

void lapic_timer_set_divider(struct lapic_timer *timer, const struct wiring *wiring,
                             uint32_t configuration)
{
    uint64_t now = timer->counting ? wiring_now(wiring) : 0;
    uint32_t count = timer->counting ? count_at(timer, now) : 0;
    timer->divide_configuration = configuration & (DIVIDE_LOW_BITS | DIVIDE_HIGH_BIT);
    timer->zero_time = now + count * divisor(timer);
}

void lapic_timer_set_count(struct lapic_timer *timer, const struct wiring *wiring, uint32_t count)
{
    if (!is_count_mode(timer->mode)) {
        return;
    }
    timer->initial_count = count;
    timer->counting = count != 0;
    if (timer->counting) {
        timer->zero_time = wiring_now(wiring) + period(timer);
    }
}

void lapic_timer_set_tsc_deadline(struct lapic_timer *timer, uint64_t deadline)
{
    if (timer->mode == TIMER_TSC_DEADLINE) {
        timer->tsc_deadline = deadline;
    }
}

uint32_t lapic_timer_current_count(const struct lapic_timer *timer, const struct wiring *wiring)
{
    return timer->counting ? count_at(timer, wiring_now(wiring)) : 0;
}

uint64_t lapic_timer_deadline(const struct lapic_timer *timer, const struct wiring *wiring)
{
    if (timer->counting) {
        return timer->zero_time;
    }
    if (!timer->tsc_deadline) {
        return MACHINE_NO_DEADLINE;
    }
    /* Guest time stays below 2^63, so an offset above that has set the counter back. */
    __int128 time = (__int128)timer->tsc_deadline - (int64_t)cpu_tsc_offset(wiring->cpu);
    if (time > INT64_MAX) {
        return MACHINE_NO_DEADLINE;
    }
    return time < 0 ? 0 : (uint64_t)time;
}

bool lapic_timer_expire(struct lapic_timer *timer)
{
    bool armed = timer->counting || timer->tsc_deadline;
    timer->tsc_deadline = 0;
    if (timer->counting && timer->mode == TIMER_PERIODIC) {
        uint64_t periods = (MIN_EVENT_INTERVAL_NS + period(timer) - 1) / period(timer);
        timer->zero_time += periods * period(timer);
    } else {
        timer->counting = false;
    }
    return armed;
}
