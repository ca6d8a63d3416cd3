/* How bytes reach gdb: TCP, a Unix socket, or standard input and output. One peer at a time. */
#pragma once

#include "base/error.h"

struct transport {
    int listener; /* -1 for standard input and output, which have one peer only */
    int input;    /* -1 between peers */
    int output;
    char *address; /* as `target remote` takes it, with the port that the system chose for 0 */
};

/* `address` is "[HOST]:PORT", on loopback if HOST is left out, a socket's path, or "-". */
struct error *transport_open(struct transport *transport, const char *address) MUST_CHECK;
void transport_close(struct transport *transport);

static inline bool transport_is_pipe(const struct transport *transport)
{
    return transport->listener < 0;
}

/* Waits for a peer. It needs no system call but accept4(), so it works in the sandbox. */
struct error *transport_accept(struct transport *transport) MUST_CHECK;
void transport_hang_up(struct transport *transport);

/* Whether transport_read() would return at once. */
bool transport_is_readable(const struct transport *transport);

/* Waits for some bytes, and returns how many. Zero means that the peer has gone. */
size_t transport_read(const struct transport *transport, void *data, size_t size);

/* False if the peer has gone. The process must ignore SIGPIPE. */
bool transport_write(const struct transport *transport, const void *data, size_t size);
