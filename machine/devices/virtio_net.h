/*
 * The network card (virtio 1.1, section 5.1). It offers no offloads, so what crosses the machine's
 * door is always a whole Ethernet frame with its checksums. Frames of other sizes are dropped.
 */
#pragma once

#include "machine/devices/virtio.h"

struct virtio_description virtio_net_describe(const uint8_t mac[MACHINE_MAC_SIZE]);
void virtio_net_transmit(struct virtio *virtio, const struct wiring *wiring);

bool virtio_net_can_receive(const struct virtio *virtio, const struct wiring *wiring);
void virtio_net_receive(struct virtio *virtio, const struct wiring *wiring, const uint8_t *frame,
                        size_t size);
