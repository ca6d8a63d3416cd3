/*
 * MSI-X for one PCI function. The table and the pending bits share one page of its BAR. Only
 * messages to the local APIC are sent: the table is no way to write to memory.
 */
#pragma once

#include "machine/devices/pci.h"
#include "machine/devices/wiring.h"

#define MSIX_MAX_VECTORS 3

struct msix {
    uint32_t table[MSIX_MAX_VECTORS][PCI_MSIX_ENTRY_SIZE / sizeof(uint32_t)];
    uint32_t pending; /* a bit for each vector */
    uint8_t vector_count;
    uint8_t capability; /* its offset in the configuration space */
};

void msix_init(struct msix *msix, struct pci_function *function, unsigned vector_count,
               uint32_t page_offset_in_bar);

/* Accesses to the page, of an aligned 32-bit word. Call msix_send_pending() after a write. */
uint32_t msix_read(const struct msix *msix, uint32_t offset);
void msix_write(struct msix *msix, uint32_t offset, uint32_t value);

/* Does nothing for a vector that does not exist. */
void msix_signal(struct msix *msix, const struct pci_function *function,
                 const struct wiring *wiring, unsigned vector);

/* Sends what waited behind a mask that is now clear. */
void msix_send_pending(struct msix *msix, const struct pci_function *function,
                       const struct wiring *wiring);
