/*
 * A resumed recording is its parent's images and log up to a position, the join, and then new
 * events. Guest time runs on across a join, but the wall clock does not: what follows it happened
 * when the guest was resumed. START lists the joins, so times convert without reading the log.
 */
#pragma once

#include "base/guest.h"
#include "proto/chunk.h"

#define MAX_JOINS 1000

/* No clock shows more before 2116, and with CLOCK_LIMIT added it still fits. */
#define MAX_START_TIME BIT(62)

/* Checks the START chunk that `reader` read last. The functions below rely on it. */
struct error *joins_check(const Recount__Start *start,
                          const struct chunk_reader *reader) MUST_CHECK;

static inline struct position join_position(const Recount__Join *join)
{
    return (struct position){join->branches, join->steps};
}

/* How many joins lie before a moment. A halted guest is at one position for some time. */
size_t joins_passed(const Recount__Start *start, struct position position, uint64_t elapsed);

/* The wall-clock time of a moment, in nanoseconds since 1970. */
uint64_t joins_wall_time(const Recount__Start *start, struct position position, uint64_t elapsed);

/* The reverse. A time at which the guest was not running gives the start or the join after it. */
uint64_t joins_elapsed(const Recount__Start *start, uint64_t wall_time);
