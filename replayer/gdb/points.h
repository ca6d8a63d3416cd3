/*
 * gdb's breakpoints and watchpoints. It removes them all at each stop and inserts them again to go
 * on, while a new hook costs a retranslation. So a request only marks a point, and points_apply()
 * changes the hooks that differ.
 */
#pragma once

#include "replayer/hooks.h"

/* Numbered as in the protocol's Z packets. */
enum point_type {
    POINT_SOFTWARE,
    POINT_HARDWARE,
    POINT_WRITE,
    POINT_READ,
    POINT_ACCESS,
    POINT_TYPE_COUNT,
};

struct point {
    enum point_type type;
    gva_t address;
    uint64_t size;
    bool is_wanted;
    struct hook *hook;
    struct points *owner;

    /* For the listener: an access that gdb has yet to hear of, and the position after it. */
    bool is_hit;
    gva_t hit_address;
    struct position hit_position;
};

struct points {
    struct replay *replay;
    /* Called from hooks. `address` is the first byte of the point that was touched. */
    void (*on_hit)(void *listener, struct point *point, gva_t address);
    void *listener;
    struct point **items;
    size_t count;
    size_t capacity;
};

static inline bool point_is_breakpoint(enum point_type type)
{
    return type == POINT_SOFTWARE || type == POINT_HARDWARE;
}

/* Repeating a request changes nothing, as the protocol demands. */
void points_request(struct points *points, enum point_type type, gva_t address, uint64_t size,
                    bool is_wanted);

/*
 * To leave a breakpoint, gdb removes it for one step. Our step can cover an interrupt or other
 * threads, which may reach it too, so one at `*stepped_over` is kept. That may be NULL.
 */
void points_apply(struct points *points, const gva_t *stepped_over);

bool points_break_at(const struct points *points, gva_t address);
bool points_watch_anything(const struct points *points);

/* Removes them all, and frees their memory. */
void points_clear(struct points *points);
