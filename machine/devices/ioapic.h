/* The I/O APIC: Intel's 82093AA, with the EOI register that later chipsets added. */
#pragma once

#include "machine/devices/wiring.h"

#define IOAPIC_PIN_COUNT 24

struct ioapic {
    uint64_t entries[IOAPIC_PIN_COUNT];
    uint32_t asserted; /* a bit for each pin */
    uint32_t id;
    uint8_t selected;
};

void ioapic_reset(struct ioapic *ioapic);
uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset);
void ioapic_write(struct ioapic *ioapic, const struct wiring *wiring, uint64_t offset,
                  uint32_t value);

/* `asserted` is the logical state: an entry's polarity is stored, and has no effect. */
void ioapic_set_pin(struct ioapic *ioapic, const struct wiring *wiring, unsigned pin,
                    bool asserted);
void ioapic_end_interrupt(struct ioapic *ioapic, const struct wiring *wiring, uint8_t vector);
