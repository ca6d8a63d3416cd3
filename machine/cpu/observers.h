/* The breakpoints and watchpoints of whoever watches the guest from outside. */
#pragma once

#include "machine/cpu/cpu.h"

/* Where programs that are not position-independent are linked to run. */
#define LOW_FIXED_START MIB
#define LOW_FIXED_END GIB

/*
 * Whether code here is translated for its address. That pays where code has only one address, and
 * that fits a 32-bit immediate: in such programs, and in the top 2 GiB, where Linux is.
 */
static inline bool is_fixed_code(gva_t address)
{
    return address >= -(2 * GIB) || (address >= LOW_FIXED_START && address < LOW_FIXED_END);
}

#define UNREPORTED_CPL UINT8_MAX

struct observers {
    gva_t *breakpoints; /* sorted, with repeats */
    size_t breakpoint_count;
    size_t breakpoint_capacity;
    /* How many breakpoints have each page offset: [0] in relocatable code, [1] in fixed. */
    uint32_t breakpoint_offsets[2][GUEST_PAGE_SIZE];
    /* Where a breakpoint was last reported, so that running on executes the instruction. */
    struct position reported_at;

    unsigned privilege_watchers;
    uint8_t reported_cpl;
    unsigned interrupt_watchers;
    struct position interrupt_reported_at;

    struct watch_hit *watchpoints;
    size_t watchpoint_count;
    size_t watchpoint_capacity;
    struct watch_hit *hits; /* of the current instruction */
    size_t hit_count;
    size_t hit_capacity;

    unsigned auditors;
    bool has_audit_news; /* otherwise the events have been reported */
    struct audit_event *audit_events;
    size_t audit_count;
    size_t audit_capacity;
};

struct observers *observers_create(void);
void observers_destroy(struct observers *observers);
void observers_clear_audit(struct observers *observers);

void observers_add_breakpoint(struct observers *observers, gva_t address);
void observers_remove_breakpoint(struct observers *observers, gva_t address);
bool observers_find_breakpoint(const struct observers *observers, gva_t address);
bool observers_page_has_breakpoint(const struct observers *observers, gva_t address);

/*
 * Whether translated code must come back to the run loop before the instruction at `address`.
 * In relocatable code, all the mappings of a page that have a breakpoint share one translation, so
 * there each of them stops at the page offset of every breakpoint.
 */
static inline bool observers_may_break(const struct observers *observers, gva_t address)
{
    bool is_fixed = is_fixed_code(address);
    return observers->breakpoint_offsets[is_fixed][page_offset(address)] &&
           (is_fixed ? observers_find_breakpoint(observers, address)
                     : observers_page_has_breakpoint(observers, address));
}

void observers_add_watchpoint(struct observers *observers, struct watch_hit range);
void observers_remove_watchpoint(struct observers *observers, struct watch_hit range);
bool observers_is_watched(const struct observers *observers, struct watch_hit access);
void observers_add_hit(struct observers *observers, struct watch_hit access);

/* Whether `access` is of a kind that `range` watches, and overlaps it. */
static inline bool watch_matches(struct watch_hit range, struct watch_hit access)
{
    return (range.access & access.access) && (access.address - range.address < range.size ||
                                              range.address - access.address < access.size);
}
