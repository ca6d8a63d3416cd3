/* The configuration space of one PCI function, with at most one BAR: 32-bit memory. */
#pragma once

#include "base/guest.h"

#include <linux/pci_regs.h>

struct pci_function {
    uint8_t config[PCI_CFG_SPACE_SIZE];
    uint8_t writable[PCI_CFG_SPACE_SIZE]; /* the bits that the guest may change */
    uint32_t bar_size;
    uint8_t last_capability;
    uint8_t capabilities_end;
};

struct pci_identity {
    uint16_t vendor;
    uint16_t device;
    uint16_t class; /* base class and subclass */
    uint8_t revision;
};

void pci_init(struct pci_function *function, struct pci_identity identity);

/* Places and enables the BAR, as firmware would. `size` is a power of two. */
void pci_add_bar(struct pci_function *function, uint32_t address, uint32_t size);

/* Appends a read-only capability, fills in its link, and returns its offset. */
uint8_t pci_add_capability(struct pci_function *function, const void *capability, size_t size);

/* For the device itself: sets a register, and which of its bits the guest may change. */
void pci_define(struct pci_function *function, unsigned offset, unsigned size, uint32_t value,
                uint32_t writable);

/* Accesses of up to 4 bytes, at any offset. What lies beyond the space reads as ones. */
uint32_t pci_read(const struct pci_function *function, unsigned offset, unsigned size);
void pci_write(struct pci_function *function, unsigned offset, unsigned size, uint32_t value);

/* Whether the BAR answers at `address`, and if so at what offset. */
bool pci_decodes(const struct pci_function *function, gpa_t address, uint32_t *offset);
bool pci_is_bus_master(const struct pci_function *function);
