/*
 * The calendar is worked out here because gmtime() and timegm() consult the host's time zone
 * files, which can add leap seconds.
 */
#include "machine/devices/rtc.h"

#define OFFSET_INDEX 0

enum {
    INDEX_SECOND = 0x00,
    INDEX_MINUTE = 0x02,
    INDEX_HOUR = 0x04,
    INDEX_WEEKDAY = 0x06,
    INDEX_DAY = 0x07,
    INDEX_MONTH = 0x08,
    INDEX_YEAR = 0x09,
    INDEX_A = 0x0a,
    INDEX_B = 0x0b,
    INDEX_C = 0x0c,
    INDEX_D = 0x0d,
};

#define A_DEFAULT 0x26 /* a 32 kHz crystal, a 1024 Hz rate */
#define A_UPDATING 0x80
#define B_24_HOURS 0x02
#define B_BINARY 0x04
#define B_SET 0x80
#define D_BATTERY_GOOD 0x80
#define HOUR_PM 0x80

#define EPOCH_YEAR 1970
#define EPOCH_WEEKDAY 4 /* a Thursday, with Sunday as 0 */
#define MONTHS 12
#define SECONDS_PER_DAY 86400

static bool is_leap(unsigned year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static unsigned leap_years_before(unsigned year)
{
    return (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

/* Days from the epoch to the start of a month, which counts from 1. */
static uint64_t days_before(unsigned year, unsigned month)
{
    static const uint16_t earlier[MONTHS] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
    return (year - EPOCH_YEAR) * UINT64_C(365) + leap_years_before(year) -
           leap_years_before(EPOCH_YEAR) + earlier[month - 1] + (month > 2 && is_leap(year));
}

static uint8_t encode(const struct rtc *rtc, unsigned value)
{
    return rtc->memory[INDEX_B] & B_BINARY ? value : value / 10 * 16 + value % 10;
}

static unsigned decode(const struct rtc *rtc, uint8_t byte)
{
    return rtc->memory[INDEX_B] & B_BINARY ? byte : byte / 16 * 10 + byte % 16;
}

static uint8_t encode_hour(const struct rtc *rtc, unsigned hour)
{
    if (rtc->memory[INDEX_B] & B_24_HOURS) {
        return encode(rtc, hour);
    }
    return encode(rtc, (hour + 11) % 12 + 1) | (hour >= 12 ? HOUR_PM : 0);
}

static unsigned decode_hour(const struct rtc *rtc, uint8_t byte)
{
    if (rtc->memory[INDEX_B] & B_24_HOURS) {
        return decode(rtc, byte);
    }
    return decode(rtc, byte & ~HOUR_PM) % 12 + (byte & HOUR_PM ? 12 : 0);
}

static int64_t seconds_since_start(const struct rtc *rtc, const struct wiring *wiring)
{
    return (int64_t)((wiring_now(wiring) + rtc->start_nanoseconds) / NS_PER_SECOND);
}

static void registers_from_clock(struct rtc *rtc, const struct wiring *wiring)
{
    int64_t now = rtc->start_seconds + seconds_since_start(rtc, wiring);
    uint64_t seconds = now < 0 ? 0 : now;
    uint64_t days = seconds / SECONDS_PER_DAY;
    unsigned year = EPOCH_YEAR + days / 365;
    unsigned month = MONTHS;
    while (days_before(year, 1) > days) {
        year--;
    }
    while (days_before(year, month) > days) {
        month--;
    }
    rtc->memory[INDEX_SECOND] = encode(rtc, seconds % 60);
    rtc->memory[INDEX_MINUTE] = encode(rtc, seconds / 60 % 60);
    rtc->memory[INDEX_HOUR] = encode_hour(rtc, seconds / 3600 % 24);
    rtc->memory[INDEX_WEEKDAY] = encode(rtc, (days + EPOCH_WEEKDAY) % 7 + 1);
    rtc->memory[INDEX_DAY] = encode(rtc, days - days_before(year, month) + 1);
    rtc->memory[INDEX_MONTH] = encode(rtc, month);
    rtc->memory[INDEX_YEAR] = encode(rtc, year % 100);
    rtc->memory[RTC_CENTURY_INDEX] = encode(rtc, year / 100);
}

/* A date before 1970, or one without a valid month and day, leaves the clock as it was. */
static void clock_from_registers(struct rtc *rtc, const struct wiring *wiring)
{
    const uint8_t *memory = rtc->memory;
    unsigned year = decode(rtc, memory[RTC_CENTURY_INDEX]) * 100 + decode(rtc, memory[INDEX_YEAR]);
    unsigned month = decode(rtc, memory[INDEX_MONTH]);
    unsigned day = decode(rtc, memory[INDEX_DAY]);
    if (year < EPOCH_YEAR || month < 1 || month > MONTHS || day < 1) {
        return;
    }
    uint64_t days = days_before(year, month) + day - 1;
    uint64_t hours = days * 24 + decode_hour(rtc, memory[INDEX_HOUR]);
    uint64_t minutes = hours * 60 + decode(rtc, memory[INDEX_MINUTE]);
    uint64_t seconds = minutes * 60 + decode(rtc, memory[INDEX_SECOND]);
    rtc->start_seconds = (int64_t)seconds - seconds_since_start(rtc, wiring);
}

/* Whether the selected register follows the clock. */
static bool is_ticking(const struct rtc *rtc)
{
    switch (rtc->index) {
    case INDEX_SECOND:
    case INDEX_MINUTE:
    case INDEX_HOUR:
    case INDEX_WEEKDAY ... INDEX_YEAR:
    case RTC_CENTURY_INDEX:
        return !(rtc->memory[INDEX_B] & B_SET);
    default:
        return false;
    }
}

void rtc_init(struct rtc *rtc, uint64_t start_time)
{
    *rtc = (struct rtc){
        .start_seconds = (int64_t)(start_time / NS_PER_SECOND),
        .start_nanoseconds = start_time % NS_PER_SECOND,
        .memory = {[INDEX_A] = A_DEFAULT, [INDEX_B] = B_24_HOURS, [INDEX_D] = D_BATTERY_GOOD},
    };
}

uint8_t rtc_read(struct rtc *rtc, const struct wiring *wiring, unsigned offset)
{
    if (offset == OFFSET_INDEX) {
        return UINT8_MAX;
    }
    if (is_ticking(rtc)) {
        registers_from_clock(rtc, wiring);
    }
    return rtc->memory[rtc->index];
}

static void write_control(struct rtc *rtc, const struct wiring *wiring, uint8_t value)
{
    uint8_t old = rtc->memory[INDEX_B];
    rtc->memory[INDEX_B] = value;
    if (value & ~old & B_SET) {
        registers_from_clock(rtc, wiring);
    } else if (old & ~value & B_SET) {
        clock_from_registers(rtc, wiring);
    }
}

void rtc_write(struct rtc *rtc, const struct wiring *wiring, unsigned offset, uint8_t value)
{
    if (offset == OFFSET_INDEX) {
        rtc->index = value % RTC_MEMORY_SIZE; /* the top bit masks NMI sources that we lack */
    } else if (is_ticking(rtc)) {
        registers_from_clock(rtc, wiring);
        rtc->memory[rtc->index] = value;
        clock_from_registers(rtc, wiring);
    } else if (rtc->index == INDEX_A) {
        rtc->memory[INDEX_A] = value & ~A_UPDATING; /* updates take no time */
    } else if (rtc->index == INDEX_B) {
        write_control(rtc, wiring, value);
    } else if (rtc->index != INDEX_C && rtc->index != INDEX_D) {
        rtc->memory[rtc->index] = value;
    }
}
