/* Continuing and stepping forwards. */
#include "replayer/gdb/motion.h"

/* One instruction, chunk of a rep, or delivery. A branch on the way overshoots the limit. */
static struct sighting cross(struct control *control)
{
    struct position next = replay_position(control->replay);
    next.steps++;
    return motion_run(control, next, STOP_AT_FIRST);
}

static void on_return(void *context)
{
    struct place *place = context;
    if (motion_is_at(place)) {
        motion_see(place->control, motion_here(place->control, SEEN_GOAL));
    }
}

/* Runs until the code that is about to be interrupted goes on. */
static struct sighting pass_interrupt(struct control *control)
{
    struct position start = replay_position(control->replay);
    struct place place = {control, motion_registers(control)};
    struct hook *hook = hook_instruction(control->replay, place.registers.rip, on_return, &place);
    struct position horizon = {start.branches + INTERRUPT_HORIZON, 0};
    struct sighting seen = motion_run(control, horizon, STOP_AT_FIRST);
    hook_remove(control->replay, hook);
    if (seen.kind != SEEN_NOTHING && seen.kind != SEEN_END) {
        return seen;
    }
    motion_seek(control, start);
    return cross(control);
}

static struct sighting step_machine(struct control *control)
{
    bool leaves_handler = motion_is_at_iret(control);
    struct sighting seen = cross(control);
    struct position position = replay_position(control->replay);
    if (leaves_handler) {
        motion_visit(control, position);
    }
    if (seen.kind == SEEN_NOTHING && replay_interrupt_is_due(control->replay)) {
        if (!motion_has_visited(control, position)) {
            seen = pass_interrupt(control);
        } else if (points_break_at(&control->points, motion_registers(control).rip)) {
            /* gdb would count a stop here as a hit, and the instruction is yet to be attempted. */
            seen = cross(control);
        }
    }
    return seen.kind == SEEN_NOTHING ? motion_here(control, SEEN_GOAL) : seen;
}

/* `thread` is 0 for any of the process's. Any will also do once it has ended. */
static bool is_wanted(const struct control *control, uint32_t running, uint32_t thread)
{
    return running && (!thread || running == thread || motion_lacks_thread(control, thread));
}

struct awaited {
    struct control *control;
    uint32_t thread;
};

static void on_privilege(void *context)
{
    struct awaited *awaited = context;
    if (is_wanted(awaited->control, control_running_thread(awaited->control), awaited->thread)) {
        motion_see(awaited->control, motion_here(awaited->control, SEEN_GOAL));
    }
}

/* The kernel and other threads run at full speed, until the kernel returns to `thread`. */
static struct sighting await_user_mode(struct control *control, uint32_t thread)
{
    struct awaited awaited = {control, thread};
    struct hook *hook = hook_privilege(control->replay, on_privilege, &awaited);
    struct sighting seen = motion_run(control, POSITION_END, STOP_AT_FIRST);
    hook_remove(control->replay, hook);
    return seen;
}

/* Goes on from `seen` to where `thread` is visible. gdb hears of watchpoints and exec there. */
static struct sighting settle(struct control *control, uint32_t thread, struct sighting seen)
{
    bool has_executed = false;
    for (;;) {
        if (seen.kind == SEEN_WATCHPOINT) {
            thread = seen.thread;
        } else if (seen.kind == SEEN_EXECUTED) {
            has_executed = true;
            thread = 0;
        } else if (seen.kind == SEEN_RESET) {
            motion_step_back(control);
            return seen;
        } else if (seen.kind != SEEN_NOTHING && seen.kind != SEEN_GOAL &&
                   seen.kind != SEEN_STARTED) {
            return seen;
        }
        uint32_t visible = motion_visible_thread(control);
        if (is_wanted(control, visible, thread)) {
            seen = motion_here(control, has_executed ? SEEN_EXECUTED : SEEN_GOAL);
            seen.thread = visible;
            return seen;
        }
        bool is_running = is_wanted(control, control_running_thread(control), thread);
        seen = is_running ? cross(control) : await_user_mode(control, thread);
    }
}

struct sighting forwards_enter_process(struct control *control)
{
    control->ignores_points = true;
    struct sighting seen = settle(control, 0, motion_here(control, SEEN_NOTHING));
    control->ignores_points = false;
    return seen;
}

/*
 * A thread that gdb steps alone, to get it off a breakpoint, may sleep until the program ends. The
 * step then stops short, or gdb would never ask for the hits that other threads have had meanwhile.
 */
static struct sighting step_thread(struct control *control, uint32_t thread)
{
    struct sighting seen = settle(control, thread, cross(control));
    if (control->has_missed_hits && seen.kind != SEEN_GOAL && seen.kind != SEEN_INTERRUPTION) {
        motion_seek(control, control->first_missed_hit);
        return motion_here(control, SEEN_GOAL);
    }
    return seen;
}

static struct sighting move_process(struct control *control)
{
    struct motion motion = control->motion;
    if (!position_before(replay_position(control->replay), control->exit_position)) {
        return motion_here(control, SEEN_EXITED);
    }
    if (motion.is_step) {
        return step_thread(control, motion.thread);
    }
    struct sighting seen;
    do {
        seen = motion_run(control, POSITION_END, STOP_AT_FIRST);
    } while (seen.kind == SEEN_STARTED);
    return settle(control, 0, seen);
}

struct sighting forwards_move(struct control *control)
{
    if (control->pid) {
        return move_process(control);
    }
    return control->motion.is_step ? step_machine(control)
                                   : motion_run(control, POSITION_END, STOP_AT_FIRST);
}
