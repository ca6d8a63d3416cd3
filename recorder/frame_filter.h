/* What the guest may hand to libslirp. */
#pragma once

#include "base/util.h"

/*
 * Whether an Ethernet frame is an IPv4 packet for 127.0.0.0/8 or 0.0.0.0/8, which the host would
 * take for itself. libslirp's disable_host_loopback closes only the way through the gateway's
 * address, and a hostile guest can put any address in a packet.
 */
bool frame_is_for_host_loopback(const uint8_t *frame, size_t size);
