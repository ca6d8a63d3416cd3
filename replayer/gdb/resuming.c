/* The packets that move the replay, and the stop replies that answer them. */
#include "replayer/gdb/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* gdb's own numbers, which are not the host's. */
#define GDB_SIGINT 2
#define GDB_SIGTRAP 5

static void tell_exit(struct session *session, int status)
{
    uint32_t pid = control_followed_pid(session->debuggee->control);
    if (WIFSIGNALED(status)) {
        session_print(session, "recount: process %u is killed by signal %d here\n", pid,
                      WTERMSIG(status));
    } else {
        session_print(session, "recount: process %u exits with status %d here\n", pid,
                      WEXITSTATUS(status));
    }
}

static void reply_exec(struct session *session)
{
    const struct guest_os *os = session->debuggee->os;
    char *path = os->executable_path ? os->executable_path(os->context) : NULL;
    if (path && session->knows_exec_events) {
        session_reply(session, "exec:");
        fields_put_hex(&session->reply, path, strlen(path));
        session_reply(session, ";");
    } else {
        session_print(session, "recount: the process runs another program from here on\n");
    }
    free(path);
}

/* No end is reported as an exit, after which gdb would not let the user go back. */
static void reply_reason(struct session *session, const struct stop *stop)
{
    static const char *const point_names[POINT_TYPE_COUNT] = {"swbreak", "hwbreak", "watch",
                                                              "rwatch", "awatch"};
    switch (stop->kind) {
    case STOP_STEPPED:
    case STOP_INTERRUPTED:
        break;
    case STOP_BREAKPOINT:
        session_reply(session, "%s:;", point_names[stop->type]);
        break;
    case STOP_WATCHPOINT:
        session_reply(session, "%s:%" PRIx64 ";", point_names[stop->type], stop->address);
        break;
    case STOP_BEGIN:
        session_reply(session, "replaylog:begin;");
        break;
    case STOP_END:
        if (stop->failure) {
            session_print_error(session, stop->failure);
        }
        session_reply(session, "replaylog:end;");
        break;
    case STOP_EXITED:
        tell_exit(session, stop->status);
        session_reply(session, "replaylog:end;");
        break;
    case STOP_RESET:
        session_print(session, "recount: the machine is reset here, which ends process %u\n",
                      control_followed_pid(session->debuggee->control));
        session_reply(session, "replaylog:end;");
        break;
    case STOP_EXECUTED:
        reply_exec(session);
        break;
    }
}

static void reply_stop(struct session *session, const struct stop *stop)
{
    session_reply(session, "T%02x", stop->kind == STOP_INTERRUPTED ? GDB_SIGINT : GDB_SIGTRAP);
    reply_reason(session, stop);
    session_reply(session, "thread:%x;", stop->thread);
    session->general_thread = session->stopped_thread = stop->thread;
}

static uint32_t choose_thread(const struct session *session, uint32_t wanted)
{
    const struct control *control = session->debuggee->control;
    uint32_t thread = control_choose_thread(control, wanted);
    return thread ? thread : control_followed_pid(control);
}

void handle_stop_reason(struct session *session, struct cursor *fields)
{
    if (session_check(session, fields)) {
        reply_stop(session, &(struct stop){STOP_STEPPED, .thread = choose_thread(session, 0)});
    }
}

static void move(struct session *session, const struct cursor *fields, struct motion motion)
{
    if (!session_check(session, fields)) {
        return;
    }
    bool was_alive = motion.is_step && choose_thread(session, motion.thread) == motion.thread;
    /* A Ctrl-C that crossed a stop reply is still owed an answer, or a busy loop would lose it. */
    struct stop stop = {.kind = STOP_INTERRUPTED};
    if (!session->link.is_interrupted) {
        stop = control_move(session->debuggee->control, motion);
    }
    if (stop.kind == STOP_INTERRUPTED) {
        session->link.is_interrupted = false;
    }
    if (motion.is_step && stop.kind == STOP_STEPPED && was_alive &&
        choose_thread(session, motion.thread) != motion.thread) {
        session_print(session, "recount: thread %u has %s\n", motion.thread,
                      motion.is_backwards ? "not started yet" : "ended");
    }
    if (motion.is_alone && stop.kind != STOP_EXECUTED) {
        stop.thread = motion.thread;
    } else if (!stop.thread) {
        stop.thread = choose_thread(session, motion.thread);
    }
    if (!motion.is_alone) {
        session->overtaken_thread =
            motion.is_step && stop.thread != motion.thread ? motion.thread : 0;
    }
    reply_stop(session, &stop);
}

/*
 * gdb may dismiss the hit of another thread that has cut a step short, for instance because of its
 * condition. It then reads the stepping thread's registers, and asks for a step again.
 */
static uint32_t guess_thread(const struct session *session)
{
    bool has_gone_back =
        session->general_thread && session->general_thread == session->overtaken_thread;
    return has_gone_back ? session->overtaken_thread : session->stopped_thread;
}

/* The older packets name their thread beforehand, and only if it is to run alone. */
static void move_chosen_thread(struct session *session, const struct cursor *fields,
                               struct motion motion)
{
    motion.is_alone = motion.is_step && session->stepping_thread;
    motion.thread = session->stepping_thread ? session->stepping_thread : guess_thread(session);
    move(session, fields, motion);
}

void handle_continue(struct session *session, struct cursor *fields)
{
    move_chosen_thread(session, fields, (struct motion){0});
}

void handle_step(struct session *session, struct cursor *fields)
{
    move_chosen_thread(session, fields, (struct motion){.is_step = true});
}

/* The guest gets the signals that it got, whatever gdb would like to pass it. */
void handle_continue_with_signal(struct session *session, struct cursor *fields)
{
    fields_number(fields);
    handle_continue(session, fields);
}

void handle_step_with_signal(struct session *session, struct cursor *fields)
{
    fields_number(fields);
    handle_step(session, fields);
}

void handle_reverse_continue(struct session *session, struct cursor *fields)
{
    move_chosen_thread(session, fields, (struct motion){.is_backwards = true});
}

void handle_reverse_step(struct session *session, struct cursor *fields)
{
    move_chosen_thread(session, fields, (struct motion){.is_backwards = true, .is_step = true});
}

/* Returns whether the action is a step. */
static bool take_action(struct cursor *fields)
{
    uint8_t action = cursor_u8(fields);
    if (action == 'C' || action == 'S') {
        fields_number(fields);
    } else if (action != 'c' && action != 's') {
        fields->failed = true;
    }
    return action == 's' || action == 'S';
}

void handle_vcont(struct session *session, struct cursor *fields)
{
    struct motion motion = {.thread = session->stopped_thread};
    bool resumes_others = false;
    do {
        bool is_step = take_action(fields);
        uint32_t thread = fields_skip(fields, ":") ? fields_thread(fields) : 0;
        if (is_step && !motion.is_step) {
            motion.is_step = true;
            motion.thread = thread ? thread : motion.thread;
        }
        resumes_others |= !is_step || !thread;
    } while (fields_skip(fields, ";"));
    motion.is_alone = !resumes_others;
    move(session, fields, motion);
}
