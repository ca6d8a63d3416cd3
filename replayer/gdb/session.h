/*
 * What the handlers of packets share. Private to this folder. server.c receives a packet,
 * commands.c finds its handler, and server.c sends what that has put in `reply`.
 */
#pragma once

#include "replayer/gdb/control.h"
#include "replayer/gdb/fields.h"
#include "replayer/gdb/link.h"
#include "replayer/gdb/server.h"

/* The name under which the kernel's symbols are served, as if it were one of the guest's files. */
#define KERNEL_SYMBOLS_PATH "/.recount/vmlinux"

#define MAX_OPEN_FILES 1024

struct open_file {
    bool is_open;
    struct os_file *guest; /* NULL for the kernel's symbols, which are in `content` */
    struct buffer content;
    uint64_t size;
};

struct bookmark {
    char *name;
    char *description;
    struct position position;
};

/* What lasts from one connection to the next. */
struct debuggee {
    const struct gdb_options *options;
    struct replay *replay;
    const struct guest_os *os;
    struct control *control;
    bool has_started;
    struct error *start_failure;
    struct bookmark *bookmarks;
    size_t bookmark_count;
    size_t bookmark_capacity;
};

/* Appends the whole object. False if there is none. */
typedef bool object_fn(const struct debuggee *debuggee, struct buffer *object);

struct session {
    struct debuggee *debuggee;
    struct link link;
    struct buffer reply;
    enum {
        SESSION_OPEN,
        SESSION_DETACHED,
        SESSION_KILLED,
    } state;
    bool omits_reply;
    bool knows_exec_events;
    bool is_32bit; /* as last described to gdb, which keeps to that wherever the replay goes */
    uint32_t general_thread;  /* whose registers are read */
    uint32_t stepping_thread; /* 0 unless gdb has asked for one alone */
    uint32_t stopped_thread;
    uint32_t overtaken_thread; /* whose last step ended in another thread, or 0 */
    struct buffer object;      /* what qXfer is handing out piece by piece */
    object_fn *make_object;
    struct open_file files[MAX_OPEN_FILES];
};

/* `fields` holds what follows the packet's name. An empty reply means "not supported". */
typedef void handler_fn(struct session *session, struct cursor *fields);

void commands_dispatch(struct session *session, struct cursor packet);

void session_reply(struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns fields_end(), and replies with an error unless it holds. */
bool session_check(struct session *session, const struct cursor *fields);

/* Only where link_print() is allowed. */
void session_print(struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
void session_print_error(struct session *session, const struct error *error);

/* resuming.c */
handler_fn handle_stop_reason, handle_continue, handle_step, handle_continue_with_signal,
    handle_step_with_signal, handle_reverse_continue, handle_reverse_step, handle_vcont;

/* objects.c */
handler_fn handle_read_description, handle_read_object, handle_offsets;

/* files.c */
handler_fn handle_file_open, handle_file_read, handle_file_status, handle_file_close,
    handle_file_system, handle_file_change;
void files_close_all(struct session *session);

/* monitor.c */
handler_fn handle_monitor;
void monitor_free_bookmarks(struct debuggee *debuggee);
