/*
 * PCI bus 0, the only one: a host bridge and the virtio devices. Configuration space is reached
 * through ports 0xcf8 and 0xcfc, or through memory (ECAM).
 */
#pragma once

#include "machine/devices/layout.h"
#include "machine/devices/virtio_blk.h"

#define PCI_BUS_SLOTS (SLOT_FIRST_DISK + MACHINE_MAX_DISKS)

struct pci_bus {
    uint32_t config_address;
    struct pci_function host_bridge;
    struct virtio devices[PCI_BUS_SLOTS]; /* by slot; zeroed where there is none */
    struct blk_queue blk_queue;           /* outlives a reset */
};

/* The struct starts out zeroed. */
void pci_bus_reset(struct pci_bus *bus, const struct machine_config *config);

/* Port 0xcf8 answers 32-bit accesses only: its second byte is the reset control register. */
bool pci_bus_decodes_port(uint16_t port, unsigned size);
uint32_t pci_bus_read_port(struct pci_bus *bus, uint16_t port, unsigned size);
void pci_bus_write_port(struct pci_bus *bus, const struct wiring *wiring, uint16_t port,
                        unsigned size, uint32_t value);

/* Accesses of 1 to 4 bytes at any address. Where nothing answers, a read gives ones. */
uint32_t pci_bus_read_memory(struct pci_bus *bus, gpa_t address, unsigned size);
void pci_bus_write_memory(struct pci_bus *bus, const struct wiring *wiring, gpa_t address,
                          unsigned size, uint32_t value);
