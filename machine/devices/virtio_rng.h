/* The entropy device (virtio 1.1, section 5.4). Its bytes come from the machine's driver. */
#pragma once

#include "machine/devices/virtio.h"

struct virtio_description virtio_rng_describe(void);
void virtio_rng_serve(struct virtio *virtio, const struct wiring *wiring);
