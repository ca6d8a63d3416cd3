/*
 * The local APIC's timer (SDM volume 3, "APIC Timer"). It only works out when its next event is
 * due; the machine's driver decides at which position that event fires.
 */
#pragma once

#include "machine/devices/wiring.h"

enum lapic_timer_mode {
    TIMER_ONE_SHOT,
    TIMER_PERIODIC,
    TIMER_TSC_DEADLINE,
    TIMER_RESERVED,
};

/* A zeroed struct is the state after reset. */
struct lapic_timer {
    enum lapic_timer_mode mode;
    uint32_t divide_configuration;
    uint32_t initial_count;
    bool counting;
    uint64_t zero_time;    /* when the count next reaches zero, while counting */
    uint64_t tsc_deadline; /* zero when disarmed */
};

void lapic_timer_set_mode(struct lapic_timer *timer, enum lapic_timer_mode mode);
void lapic_timer_set_divider(struct lapic_timer *timer, const struct wiring *wiring,
                             uint32_t configuration);
void lapic_timer_set_count(struct lapic_timer *timer, const struct wiring *wiring, uint32_t count);
void lapic_timer_set_tsc_deadline(struct lapic_timer *timer, uint64_t deadline);
uint32_t lapic_timer_current_count(const struct lapic_timer *timer, const struct wiring *wiring);

/* The guest time of the next event, or MACHINE_NO_DEADLINE. */
uint64_t lapic_timer_deadline(const struct lapic_timer *timer, const struct wiring *wiring);

/* Moves past that event. False if the timer was not armed. */
bool lapic_timer_expire(struct lapic_timer *timer);
