/* Reading TCP and UDP, over IPv4 and IPv6, from Ethernet frames that may hold anything. */
#pragma once

#include "analyzers/linux/net.h"

struct packet {
    bool is_tcp;
    struct net_endpoint source;
    struct net_endpoint destination;
    /* TCP */
    bool is_syn;
    uint32_t sequence;
    /* Within the frame. */
    const uint8_t *payload;
    size_t size;
    /* More than `size` in the first fragment of a datagram. */
    size_t whole_size;
};

/* False for other protocols, for fragments but the first, and for a malformed frame. */
bool packet_parse(const uint8_t *frame, size_t size, struct packet *packet);
