#include "replayer/gdb/control.h"

#include "base/alloc.h"
#include "replayer/checkpoints.h"
#include "replayer/gdb/motion.h"

#include <stdlib.h>

uint32_t control_running_thread(const struct control *control)
{
    if (!control->pid) {
        return CPU_THREAD;
    }
    bool is_user = motion_registers(control).cpl == USER_PRIVILEGE;
    return is_user ? control->os->running_thread(control->os->context) : 0;
}

/* Whose hit it is, or 0 if not the followed process's. What the kernel does for it counts. */
static uint32_t thread_of_hit(const struct control *control, const struct point *point)
{
    if (!control->pid) {
        return CPU_THREAD;
    }
    return point_is_breakpoint(point->type) ? motion_visible_thread(control)
                                            : control->os->running_thread(control->os->context);
}

/* Searches come to earlier stretches later, and the latest access is the one to report. */
static void mark_access(struct point *point, gva_t address, struct position position)
{
    if (!point->is_hit || position_before(point->hit_position, position)) {
        point->is_hit = true;
        point->hit_address = address;
        point->hit_position = position;
    }
}

static void on_hit(void *listener, struct point *point, gva_t address)
{
    struct control *control = listener;
    const struct motion *motion = &control->motion;
    if (control->attention == IGNORE_ALL || control->ignores_points) {
        return;
    }
    bool is_breakpoint = point_is_breakpoint(point->type);
    struct sighting seen = motion_here(control, is_breakpoint ? SEEN_BREAKPOINT : SEEN_WATCHPOINT);
    seen.thread = thread_of_hit(control, point);
    seen.type = point->type;
    if (!seen.thread || (is_breakpoint && position_equal(seen.position, control->origin))) {
        return;
    }
    bool is_stepping_thread = control->pid && motion->is_step && seen.thread == motion->thread;
    if (control->pid && motion->is_alone && !is_stepping_thread) {
        if (!control->has_missed_hits) {
            control->first_missed_hit = seen.position;
        }
        control->has_missed_hits = true;
        return;
    }
    if (!is_breakpoint) {
        mark_access(point, address, seen.position);
    }
    /* A thread's own accesses are reported where its step ends, which is where they show. */
    if (is_breakpoint || !is_stepping_thread) {
        motion_see(control, seen);
    }
}

static void on_process_event(void *listener, enum os_event event, int status)
{
    struct control *control = listener;
    if (control->attention == IGNORE_ALL) {
        return;
    }
    if (event != OS_PROCESS_EXITED) {
        bool has_started = event == OS_PROCESS_STARTED;
        motion_see(control, motion_here(control, has_started ? SEEN_STARTED : SEEN_EXECUTED));
    } else if (control->attention == STOP_AT_FIRST) {
        control->exit_position = replay_position(control->replay);
        control->exit_status = status;
        motion_see(control, motion_here(control, SEEN_EXITED));
    }
}

static void on_reset(void *context)
{
    struct control *control = context;
    if (control->pid && control->attention == STOP_AT_FIRST) {
        motion_see(control, motion_here(control, SEEN_RESET));
    }
}

struct control *control_create(struct replay *replay, const struct guest_os *os)
{
    struct control *control = alloc_zeroed(sizeof(*control));
    control->replay = replay;
    control->os = os;
    control->points = (struct points){.replay = replay, .on_hit = on_hit, .listener = control};
    control->exit_position = POSITION_END;
    control->reset_hook = hook_reboot(replay, on_reset, control);
    return control;
}

static void unfollow(struct control *control)
{
    if (control->pid && control->os->unfollow) {
        control->os->unfollow(control->os->context);
    }
    control->pid = 0;
}

void control_destroy(struct control *control)
{
    unfollow(control);
    hook_remove(control->replay, control->reset_hook);
    points_clear(&control->points);
    error_free(control->failure);
    free(control);
}

struct points *control_points(struct control *control)
{
    return &control->points;
}

bool control_is_interrupted(struct control *control, bool is_wanted)
{
    bool is_obeyed = is_wanted && control->may_be_interrupted;
    control->was_interrupted |= is_obeyed;
    return is_obeyed;
}

bool control_is_playing(const struct control *control)
{
    return control->is_playing;
}

uint32_t control_followed_pid(const struct control *control)
{
    return control->pid;
}

struct thread_choice {
    uint32_t wanted;
    uint32_t first;
    bool has_wanted;
};

static void consider_thread(void *listener, const struct os_thread *thread)
{
    struct thread_choice *choice = listener;
    choice->first = choice->first ? choice->first : thread->tid;
    choice->has_wanted |= thread->tid == choice->wanted;
}

uint32_t control_choose_thread(const struct control *control, uint32_t wanted)
{
    uint32_t running = control_running_thread(control);
    if (!control->pid || (running && running == wanted)) {
        return running;
    }
    struct thread_choice choice = {.wanted = wanted};
    control->os->list_threads(control->os->context, consider_thread, &choice);
    if (choice.has_wanted) {
        return wanted;
    }
    return running ? running : choice.first;
}

/* Forgets the accesses up to `position`, which a search saw and the motion did not cross. */
static void forget_accesses(struct control *control, struct position position)
{
    for (size_t i = 0; i < control->points.count; i++) {
        struct point *point = control->points.items[i];
        point->is_hit &= position_before(position, point->hit_position);
    }
}

static void forget_motion(struct control *control)
{
    forget_accesses(control, POSITION_END);
    control->has_missed_hits = false;
    control->visited_count = 0;
}

/*
 * One instruction can touch several watchpoints, but a stop names one address, and gdb checks only
 * those that hold it. The others are reported by the next motions, which do not move.
 */
static bool take_access(struct control *control, struct stop *stop)
{
    bool is_found = false;
    for (size_t i = 0; i < control->points.count; i++) {
        struct point *point = control->points.items[i];
        if (point->is_hit && !is_found) {
            is_found = true;
            *stop = (struct stop){STOP_WATCHPOINT, stop->thread, .type = point->type,
                                  .address = point->hit_address};
        }
        if (is_found && stop->address - point->address < point->size) {
            point->is_hit = false;
        }
    }
    return is_found;
}

static struct stop stop_for(const struct control *control, struct sighting seen)
{
    static const enum stop_kind kinds[] = {
        [SEEN_BREAKPOINT] = STOP_BREAKPOINT, [SEEN_EXECUTED] = STOP_EXECUTED,
        [SEEN_EXITED] = STOP_EXITED,         [SEEN_INTERRUPTION] = STOP_INTERRUPTED,
        [SEEN_BEGIN] = STOP_BEGIN,           [SEEN_END] = STOP_END,
        [SEEN_RESET] = STOP_RESET,           [SEEN_NO_GOAL] = STOP_STEPPED,
    };
    return (struct stop){kinds[seen.kind], seen.thread, seen.type, .status = control->exit_status,
                         .failure = seen.kind == SEEN_END ? control->failure : NULL};
}

static void prepare(struct control *control, struct motion motion)
{
    bool has_turned = motion.is_backwards != control->motion.is_backwards;
    if (has_turned) {
        forget_accesses(control, POSITION_END);
    }
    if (!motion.is_step) {
        control->visited_count = 0;
    }
    /* gdb steps a thread alone to get it off a breakpoint. The others' hits meanwhile are due. */
    if (control->has_missed_hits && !has_turned && !motion.is_step) {
        motion_seek(control, control->origin);
    }
    control->has_missed_hits = false;
    gva_t rip = motion_registers(control).rip;
    bool may_step_over_breakpoint = motion.is_step && (motion.is_alone || !control->pid);
    points_apply(&control->points, may_step_over_breakpoint ? &rip : NULL);
    control->motion = motion;
    control->motion.thread = control_choose_thread(control, motion.thread);
    control->origin = replay_position(control->replay);
}

struct stop control_move(struct control *control, struct motion motion)
{
    prepare(control, motion);
    struct stop stop = {.thread = control_running_thread(control)};
    if (take_access(control, &stop)) {
        return stop;
    }
    control->is_playing = !motion.is_backwards;
    struct sighting seen = motion.is_backwards ? backwards_move(control) : forwards_move(control);
    control->is_playing = false;
    if (motion.is_backwards) {
        forget_accesses(control, replay_position(control->replay));
    }
    stop = stop_for(control, seen);
    if (stop.kind == STOP_EXECUTED) {
        forget_motion(control);
    } else if (stop.kind != STOP_INTERRUPTED && take_access(control, &stop)) {
        control->has_missed_hits = false;
    }
    return stop;
}

static void allow_interruption(struct control *control)
{
    control->may_be_interrupted = true;
    control->was_interrupted = false;
}

static struct error *end_interruption(struct control *control, struct error *error)
{
    control->may_be_interrupted = false;
    return control->was_interrupted ? error_first(error_new(ERROR_FAILED, "interrupted"), error)
                                    : error;
}

struct error *control_go_to(struct control *control, struct replay_target target)
{
    struct position origin = replay_position(control->replay);
    forget_motion(control);
    allow_interruption(control);
    struct error *error = end_interruption(control, replay_seek(control->replay, target));
    if (!control_choose_thread(control, 0)) {
        motion_seek(control, origin);
        return error_first(error, error_new(ERROR_FAILED,
                                            "process %u does not exist there; to go there all the "
                                            "same, use 'monitor follow machine' first",
                                            control->pid));
    }
    return error;
}

static struct error *find_process(struct control *control, uint32_t pid, const char *name)
{
    const struct guest_os *os = control->os;
    if (!os->follow || !os->running_thread || !os->list_threads) {
        return error_new(ERROR_FAILED, "the guest's processes are not known");
    }
    struct os_selector selector = {pid, name, on_process_event, control};
    allow_interruption(control);
    struct error *error = os->follow(os->context, &selector, &pid);
    if (error) {
        return end_interruption(control, error);
    }
    control->may_be_interrupted = false;
    control->pid = pid;
    control->exit_position = POSITION_END;
    return NULL;
}

struct error *control_follow(struct control *control, uint32_t pid, const char *name)
{
    forget_motion(control);
    if (!pid && !name) {
        unfollow(control);
        return NULL;
    }
    struct position origin = replay_position(control->replay);
    struct error *error = find_process(control, pid, name);
    if (error) {
        motion_seek(control, origin);
    } else if (!position_equal(origin, replay_position(control->replay))) {
        forwards_enter_process(control);
    }
    return error;
}

struct error *control_describe_kernel(struct control *control, struct os_kernel *kernel)
{
    if (!control->os->describe_kernel) {
        return error_new(ERROR_FAILED, "the guest's kernel is not known");
    }
    struct position origin = replay_position(control->replay);
    struct error *error = control->os->describe_kernel(control->os->context, kernel);
    if (!position_equal(origin, replay_position(control->replay))) {
        motion_seek(control, origin);
    }
    return error;
}
