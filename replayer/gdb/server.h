/*
 * Serving a replay to gdb, over its remote protocol. Public. One thread uses a server, and the
 * process must ignore SIGPIPE.
 */
#pragma once

#include "replayer/gdb/guest_os.h"

struct gdb_server;

/* The server borrows the strings. */
struct gdb_options {
    /* "[HOST]:PORT", on loopback if HOST is left out, a Unix socket's path, or "-" for a pipe. */
    const char *address;

    /* Where gdb first finds the replay: at `start` if there is one, then in the process if any. */
    const struct replay_target *start;
    uint32_t pid;
    const char *process_name;

    /* Positions as the user writes them. The caller frees the description. */
    struct error *(*parse_position)(const char *text, struct replay_target *target);
    char *(*describe_position)(const struct replay *replay);

    /* Tells the user one line, where the protocol has no way to. */
    void (*note)(const char *text);

    /* Gets what the guest prints while it runs forwards, unless the server is on a pipe. */
    void (*write_console)(const uint8_t *bytes, size_t size);
};

/* Starts to listen, which the sandbox would not allow. */
struct error *gdb_server_create(const struct gdb_options *options,
                                struct gdb_server **server) MUST_CHECK;
void gdb_server_destroy(struct gdb_server *server);

/* As `target remote` takes it. NULL for a pipe. */
const char *gdb_server_address(const struct gdb_server *server);

/* The replay's checkpoint_options must have this as `is_interrupted`, and the server as context. */
bool gdb_server_is_interrupted(void *server);

/*
 * Serves one gdb after another, until one says `kill` or the pipe closes. The position, the
 * followed process and bookmarks outlast a connection. It takes over the replay's console, and
 * fails if the start cannot be reached.
 */
struct error *gdb_server_run(struct gdb_server *server, struct replay *replay,
                             const struct guest_os *os) MUST_CHECK;
