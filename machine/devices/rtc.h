/*
 * The real-time clock and its CMOS memory: an MC146818 whose interrupt is not connected. It runs
 * on guest time, can be set, and keeps its state across a reboot.
 */
#pragma once

#include "machine/devices/wiring.h"

#define RTC_MEMORY_SIZE 128
#define RTC_CENTURY_INDEX 0x32

struct rtc {
    int64_t start_seconds; /* what the clock read at guest time 0, since 1970 */
    uint32_t start_nanoseconds;
    uint8_t memory[RTC_MEMORY_SIZE];
    uint8_t index;
};

/* `start_time` is in Unix nanoseconds. */
void rtc_init(struct rtc *rtc, uint64_t start_time);
uint8_t rtc_read(struct rtc *rtc, const struct wiring *wiring, unsigned offset);
void rtc_write(struct rtc *rtc, const struct wiring *wiring, unsigned offset, uint8_t value);
