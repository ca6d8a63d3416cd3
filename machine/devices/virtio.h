/*
 * The virtio PCI transport (virtio 1.1, section 4.1): modern only, and interrupting through MSI-X
 * only. It knows nothing of what the queues carry.
 *
 * A driver that breaks the protocol gets DEVICE_NEEDS_RESET, and the device does nothing more
 * until it is reset.
 */
#pragma once

#include "machine/devices/msix.h"
#include "machine/devices/virtqueue.h"

#define VIRTIO_MAX_QUEUES 2
#define VIRTIO_MAX_CONFIG_SIZE 64
#define VIRTIO_BAR_SIZE 0x4000

/* What makes one kind of device. The configuration is read-only. */
struct virtio_description {
    uint16_t type; /* VIRTIO_ID_*, which is never zero */
    uint16_t pci_class;
    uint64_t features; /* besides those of the transport */
    unsigned queue_count;
    uint8_t config[VIRTIO_MAX_CONFIG_SIZE];
};

/* All that a reset of the device clears. */
struct virtio_session {
    uint64_t driver_features;
    uint32_t device_feature_select;
    uint32_t driver_feature_select;
    uint16_t config_vector;
    uint16_t queue_select;
    uint8_t status;
    uint8_t interrupt_status;
    struct virtqueue queues[VIRTIO_MAX_QUEUES];
};

struct virtio {
    struct virtio_description description;
    struct pci_function pci;
    struct msix msix;
    struct virtio_session session;
};

/* What a write asks of the device behind the transport. */
enum virtio_event {
    VIRTIO_NO_EVENT,
    VIRTIO_NOTIFIED, /* a queue may have new requests */
    VIRTIO_WAS_RESET,
};

void virtio_init(struct virtio *virtio, const struct virtio_description *description,
                 uint32_t bar_address);

/* Accesses to the BAR, of 1 to 4 bytes. */
uint32_t virtio_read(struct virtio *virtio, uint32_t offset, unsigned size);
enum virtio_event virtio_write(struct virtio *virtio, const struct wiring *wiring, uint32_t offset,
                               uint32_t value);

/* Whether the device may touch the memory of `queue`. */
bool virtio_is_live(const struct virtio *virtio, unsigned queue);

/* Reads the next request, and leaves it in the queue. False if there is none or it is malformed. */
bool virtio_peek(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                 struct chain *chain);
void virtio_consume(struct virtio *virtio, unsigned queue);

/* Returns a consumed request to a live queue. */
void virtio_complete(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                     uint16_t head, uint32_t written);
void virtio_fail(struct virtio *virtio, const struct wiring *wiring);

/* Serves one request on the spot, and returns how many bytes it wrote. */
typedef uint32_t virtio_handler(const struct wiring *wiring, const struct chain *chain);

/* Serves what is waiting in `queue`: at most one queue's worth, even if serving adds to it. */
void virtio_serve(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                  virtio_handler *handler);
