#include "machine/devices/virtio_rng.h"

#include <linux/virtio_ids.h>

#define PCI_CLASS_OTHER 0x00ff
#define REQUEST_QUEUE 0

/* Every byte is logged, and the device may fill less than it was given. */
#define MAX_BYTES_PER_REQUEST 64

struct virtio_description virtio_rng_describe(void)
{
    return (struct virtio_description){
        .type = VIRTIO_ID_RNG, .pci_class = PCI_CLASS_OTHER, .queue_count = 1};
}

static uint32_t fill(const struct wiring *wiring, const struct chain *chain)
{
    uint8_t bytes[MAX_BYTES_PER_REQUEST];
    size_t size = min_u64(sizeof(bytes), chain->writable_size);
    if (size) {
        wiring->host.read_random(wiring->host.context, bytes, size);
        chain_write(chain, wiring, 0, bytes, size);
    }
    return size;
}

void virtio_rng_serve(struct virtio *virtio, const struct wiring *wiring)
{
    virtio_serve(virtio, wiring, REQUEST_QUEUE, fill);
}
