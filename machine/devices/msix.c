#include "machine/devices/msix.h"

#include "machine/devices/lapic.h"
#include "machine/devices/layout.h"

#include <assert.h>

#define PENDING_BITS_OFFSET 0x800

enum entry_word {
    ENTRY_ADDRESS_LOW,
    ENTRY_ADDRESS_HIGH,
    ENTRY_DATA,
    ENTRY_CONTROL,
};

/* SDM volume 3, "Message Address Register Format". */
#define ADDRESS_WINDOW 0xfff00000u
#define ADDRESS_DESTINATION_SHIFT 12
#define ADDRESS_LOGICAL BIT(2)

void msix_init(struct msix *msix, struct pci_function *function, unsigned vector_count,
               uint32_t page_offset_in_bar)
{
    assert(vector_count >= 1 && vector_count <= MSIX_MAX_VECTORS);
    const uint8_t capability[PCI_CAP_MSIX_SIZEOF] = {PCI_CAP_ID_MSIX};
    uint8_t offset = pci_add_capability(function, capability, sizeof(capability));
    pci_define(function, offset + PCI_MSIX_FLAGS, 2, vector_count - 1,
               PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
    pci_define(function, offset + PCI_MSIX_TABLE, 4, page_offset_in_bar, 0);
    pci_define(function, offset + PCI_MSIX_PBA, 4, page_offset_in_bar + PENDING_BITS_OFFSET, 0);

    *msix = (struct msix){.vector_count = vector_count, .capability = offset};
    for (unsigned vector = 0; vector < vector_count; vector++) {
        msix->table[vector][ENTRY_CONTROL] = PCI_MSIX_ENTRY_CTRL_MASKBIT;
    }
}

uint32_t msix_read(const struct msix *msix, uint32_t offset)
{
    uint32_t vector = offset / PCI_MSIX_ENTRY_SIZE;
    if (vector < msix->vector_count) {
        return msix->table[vector][offset % PCI_MSIX_ENTRY_SIZE / sizeof(uint32_t)];
    }
    return offset == PENDING_BITS_OFFSET ? msix->pending : 0;
}

void msix_write(struct msix *msix, uint32_t offset, uint32_t value)
{
    uint32_t vector = offset / PCI_MSIX_ENTRY_SIZE;
    if (vector < msix->vector_count) {
        msix->table[vector][offset % PCI_MSIX_ENTRY_SIZE / sizeof(uint32_t)] = value;
    }
}

static uint16_t flags_of(const struct msix *msix, const struct pci_function *function)
{
    return pci_read(function, msix->capability + PCI_MSIX_FLAGS, 2);
}

static void send(const uint32_t *entry, const struct wiring *wiring)
{
    uint32_t address = entry[ENTRY_ADDRESS_LOW];
    if (entry[ENTRY_ADDRESS_HIGH] || (address & ADDRESS_WINDOW) != LAPIC_ADDRESS) {
        return;
    }
    struct apic_message message = {
        .control = (entry[ENTRY_DATA] & (APIC_VECTOR | APIC_DELIVERY_MODE)) |
                   (address & ADDRESS_LOGICAL ? APIC_LOGICAL : 0),
        .destination = (uint8_t)(address >> ADDRESS_DESTINATION_SHIFT),
    };
    lapic_deliver(wiring->lapic, wiring, message);
}

void msix_send_pending(struct msix *msix, const struct pci_function *function,
                       const struct wiring *wiring)
{
    uint16_t flags = flags_of(msix, function);
    if (!(flags & PCI_MSIX_FLAGS_ENABLE) || (flags & PCI_MSIX_FLAGS_MASKALL)) {
        return;
    }
    for (unsigned vector = 0; vector < msix->vector_count; vector++) {
        const uint32_t *entry = msix->table[vector];
        if ((msix->pending & BIT(vector)) &&
            !(entry[ENTRY_CONTROL] & PCI_MSIX_ENTRY_CTRL_MASKBIT)) {
            msix->pending &= ~BIT(vector);
            send(entry, wiring);
        }
    }
}

void msix_signal(struct msix *msix, const struct pci_function *function,
                 const struct wiring *wiring, unsigned vector)
{
    if (vector < msix->vector_count && (flags_of(msix, function) & PCI_MSIX_FLAGS_ENABLE)) {
        msix->pending |= BIT(vector);
        msix_send_pending(msix, function, wiring);
    }
}
