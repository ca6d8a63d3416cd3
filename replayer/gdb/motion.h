/* What control.c shares with forwards.c and backwards.c. Private to the three. */
#pragma once

#include "replayer/gdb/control.h"

#define USER_PRIVILEGE 3

/*
 * An interrupt that does not return within this many branches is stepped into. It is long enough
 * for other tasks to have several turns, and short enough to search in a moment.
 */
#define INTERRUPT_HORIZON (UINT64_C(1) << 25)

#define VISITED_CAPACITY 256

enum sighting_kind {
    SEEN_NOTHING,
    SEEN_BREAKPOINT,
    SEEN_WATCHPOINT,
    SEEN_STARTED,
    SEEN_EXECUTED,
    SEEN_EXITED,
    SEEN_RESET,
    SEEN_INTERRUPTION, /* the user's */
    SEEN_BEGIN,
    SEEN_END,
    SEEN_GOAL,    /* what a step's own hooks look for */
    SEEN_NO_GOAL, /* they have found that it cannot lie further on */
};

struct sighting {
    enum sighting_kind kind;
    struct position position;
    uint32_t thread;
    enum point_type type;
};

/* What becomes of the things that hooks see during a run. */
enum attention {
    IGNORE_ALL,
    STOP_AT_FIRST,
    KEEP_LAST,
};

struct control {
    struct replay *replay;
    const struct guest_os *os;
    struct points points;
    uint32_t pid;
    struct position exit_position; /* of the followed process, once seen */
    int exit_status;
    struct hook *reset_hook;
    struct error *failure; /* of the latest run */

    /* The motion under way, or the last. */
    struct motion motion;
    struct position origin;
    bool has_missed_hits; /* those of other threads, while one stepped alone */
    struct position first_missed_hit;
    bool ignores_points;
    bool is_playing;
    bool may_be_interrupted;
    bool was_interrupted;
    enum attention attention;
    struct sighting sighting;

    /* Where steps have crossed the start or the end of an interrupt from within. A ring. */
    struct position visited[VISITED_CAPACITY];
    size_t visited_count;
};

/* Code that an interrupt has left, and will come back to. */
struct place {
    struct control *control;
    struct guest_registers registers;
};

struct guest_registers motion_registers(const struct control *control);
struct sighting motion_here(const struct control *control, enum sighting_kind kind);

/* For hooks. */
void motion_see(struct control *control, struct sighting sighting);

/* Runs to `limit`. An interruption, or the end before `limit`, comes back as a sighting. */
struct sighting motion_run(struct control *control, struct position limit,
                           enum attention attention);

/* To a position that the replay has reached before. Neither can be interrupted. */
void motion_seek(struct control *control, struct position position);
void motion_step_back(struct control *control);

/* The running thread if the followed process can be seen here, or else 0. */
uint32_t motion_visible_thread(const struct control *control);

/* Whether the followed process has other threads here, and not this one. */
bool motion_lacks_thread(const struct control *control, uint32_t thread);

bool motion_is_at(const struct place *place);
bool motion_is_at_iret(const struct control *control);
void motion_visit(struct control *control, struct position position);
bool motion_has_visited(const struct control *control, struct position position);

/* Both leave watchpoints' hits marked in the points. SEEN_GOAL is a finished step. */
struct sighting forwards_move(struct control *control);
struct sighting backwards_move(struct control *control);

/* Goes to where the followed process can next be seen, which may be here, past every point. */
struct sighting forwards_enter_process(struct control *control);
