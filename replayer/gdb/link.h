/*
 * The framing of gdb's remote protocol, for one connection: "$payload#checksum", acknowledgements
 * and Ctrl-C. Whatever the peer sends, a link holds a bounded amount of it.
 */
#pragma once

#include "base/buffer.h"
#include "replayer/gdb/transport.h"

/* The longest payload that is accepted. gdb sizes its reads by it too. */
#define LINK_PACKET_SIZE (64 * KIB)

/* gdb 13 takes an error with a text only in reply to a few packets, and any number alike. */
#define LINK_ERROR "E01"

/* Starts zeroed but for `transport`, which it borrows. */
struct link {
    const struct transport *transport;
    bool omits_acks;
    bool is_closed;
    bool is_interrupted; /* set by Ctrl-C, and cleared by whoever obeys it */
    uint64_t last_sent;  /* by the host's clock */
    struct buffer frame; /* the last one sent, in case the peer asks for it again */
    uint8_t input[4 * KIB];
    size_t input_start;
    size_t input_end;
};

void link_free(struct link *link);

/*
 * Waits for a sound packet and replaces `payload` with it; the others are answered here. A NUL
 * follows it, beyond its size. False once the peer has gone.
 */
bool link_receive(struct link *link, struct buffer *payload);

void link_send(struct link *link, const void *payload, size_t size);

/* Has gdb print `text`. It allows that only while the guest runs, and in a monitor command. */
void link_print(struct link *link, const char *text);

/* For long work: notices Ctrl-C or a hang-up, and keeps gdb's two-second timeout from ending. */
void link_attend(struct link *link);
