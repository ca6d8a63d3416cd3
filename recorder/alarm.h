/*
 * Kicks the CPU out of an overrun at a set time. It has a thread of its own, since the CPU's may
 * then be inside the VM. The CPU's thread calls everything here.
 */
#pragma once

#include "recorder/worker.h"

#include <time.h>

/* Unlike the monotonic clock it runs while the host sleeps, so later times stay true. */
#define HOST_CLOCK CLOCK_BOOTTIME

struct alarm;

struct error *alarm_start(struct doorbell *cpu, struct alarm **alarm) MUST_CHECK;
void alarm_destroy(struct alarm *alarm);

/* Replaces the time, which is by HOST_CLOCK. Setting the same one again costs nothing. */
void alarm_set(struct alarm *alarm, uint64_t time);
