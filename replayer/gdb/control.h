/*
 * Execution control: moving a replay as a debugger asks, and saying why it stopped. It knows no
 * packets. docs/debugging.md states the rules; in short:
 *
 * - Going backwards is running forwards from earlier checkpoints and keeping the last stop, so
 *   both directions see the same hits.
 * - A breakpoint stops where its instruction is attempted. A watchpoint stops after the access
 *   going forwards, and before it going backwards.
 * - A step of the whole machine passes over an interrupt, unless the user has been inside it.
 * - A step past either end of a thread's life stops in another thread.
 * - A process is seen only before its own instructions, and not when it retries one that faulted.
 */
#pragma once

#include "replayer/gdb/guest_os.h"
#include "replayer/gdb/points.h"

/* The only thread of the whole machine. */
#define CPU_THREAD 1

struct control;

struct motion {
    bool is_backwards;
    bool is_step;
    bool is_alone;   /* gdb believes that no other thread runs, and must hear of no other */
    uint32_t thread; /* the one that steps */
};

enum stop_kind {
    STOP_STEPPED,
    STOP_BREAKPOINT,
    STOP_WATCHPOINT,
    STOP_INTERRUPTED,
    STOP_BEGIN,    /* of the recording, or of the followed program */
    STOP_END,      /* of the recording; `failure` says why, unless it is complete */
    STOP_EXITED,   /* the followed process; `status` is as from wait() */
    STOP_RESET,    /* the machine is about to be, which ends the followed process */
    STOP_EXECUTED, /* it is at the first instruction of another program */
};

struct stop {
    enum stop_kind kind;
    uint32_t thread; /* 0 if none in particular */
    enum point_type type;
    gva_t address; /* of the watched access */
    int status;
    const struct error *failure; /* valid until the next call that moves */
};

/* It borrows both. The replay must have checkpoints that ask control_is_interrupted(). */
struct control *control_create(struct replay *replay, const struct guest_os *os);
void control_destroy(struct control *control);

struct points *control_points(struct control *control);

/* Passes on whether the user wants to stop, unless what is under way has to finish. */
bool control_is_interrupted(struct control *control, bool is_wanted);

/* False while history is being searched, when the console would repeat itself. */
bool control_is_playing(const struct control *control);

struct stop control_move(struct control *control, struct motion motion);

/*
 * Goes to `target`. A replay that ends first, or is interrupted, stays where it got to, and the
 * error says so. A target outside the followed process's life is refused.
 */
struct error *control_go_to(struct control *control, struct replay_target target) MUST_CHECK;

/* Follows the process with that name, or else that pid. With neither, the whole machine. */
struct error *control_follow(struct control *control, uint32_t pid, const char *name) MUST_CHECK;

/* 0 for the whole machine. */
uint32_t control_followed_pid(const struct control *control);

/* Asks the operating system about its kernel, and leaves the replay where it is. */
struct error *control_describe_kernel(struct control *control, struct os_kernel *kernel) MUST_CHECK;

/* The thread whose registers are the CPU's, or 0. */
uint32_t control_running_thread(const struct control *control);

/* `wanted` if it exists, or else the running thread or the first. 0 if there is none. */
uint32_t control_choose_thread(const struct control *control, uint32_t wanted);
