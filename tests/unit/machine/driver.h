/* A small virtio driver, which finds its registers through PCI capabilities as a real one does. */
#pragma once

#include "rig.h"

#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>

#define DRIVER_QUEUE_SIZE 256
#define DRIVER_VECTOR 0x60

enum {
    RNG_SLOT = 1,
    NET_SLOT = 2,
    DISK_SLOT = 3,
};

/* Drives one queue of one device. */
struct driver {
    struct rig *rig;
    gpa_t config; /* the function's configuration space */
    gpa_t regions[VIRTIO_PCI_CAP_DEVICE_CFG + 1];
    gpa_t msix_table;
    gpa_t rings;
    struct vring ring;
};

/* Resets the device and makes it ready. Both queues of one device cannot be open at once. */
struct driver driver_open(struct rig *rig, unsigned slot, unsigned queue);
void driver_set(struct driver *driver, unsigned common_offset, unsigned size, uint32_t value);

/* Makes the chain that starts at `head` available, and notifies the device. */
void driver_offer(struct driver *driver, uint16_t head);
bool driver_needs_reset(struct driver *driver);
