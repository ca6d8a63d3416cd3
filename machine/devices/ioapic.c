#include "machine/devices/ioapic.h"

#include "machine/devices/lapic.h"

#define OFFSET_SELECT 0x00
#define OFFSET_WINDOW 0x10
#define OFFSET_EOI 0x40

#define REGISTER_ID 0x00
#define REGISTER_VERSION 0x01
#define REGISTER_ARBITRATION 0x02
#define REGISTER_FIRST_ENTRY 0x10
#define REGISTER_LAST_ENTRY (REGISTER_FIRST_ENTRY + 2 * IOAPIC_PIN_COUNT - 1)

#define ID_BITS 0x0f000000u
#define VERSION (0x20 | (IOAPIC_PIN_COUNT - 1) << 16)

#define ENTRY_BUSY BIT(12)
#define ENTRY_AWAITS_EOI BIT(14) /* "remote IRR" */
#define ENTRY_READ_ONLY (ENTRY_BUSY | ENTRY_AWAITS_EOI)
#define ENTRY_DESTINATION_SHIFT 56

void ioapic_reset(struct ioapic *ioapic)
{
    *ioapic = (struct ioapic){0};
    for (unsigned pin = 0; pin < IOAPIC_PIN_COUNT; pin++) {
        ioapic->entries[pin] = APIC_MASKED;
    }
}

static void send(struct ioapic *ioapic, const struct wiring *wiring, unsigned pin)
{
    uint64_t entry = ioapic->entries[pin];
    if (entry & (APIC_MASKED | ENTRY_AWAITS_EOI)) {
        return;
    }
    struct apic_message message = {.control = entry,
                                   .destination = entry >> ENTRY_DESTINATION_SHIFT};
    if (lapic_deliver(wiring->lapic, wiring, message) && (entry & APIC_LEVEL_TRIGGERED)) {
        ioapic->entries[pin] |= ENTRY_AWAITS_EOI;
    }
}

static void resample(struct ioapic *ioapic, const struct wiring *wiring, unsigned pin)
{
    if ((ioapic->entries[pin] & APIC_LEVEL_TRIGGERED) && (ioapic->asserted & BIT(pin))) {
        send(ioapic, wiring, pin);
    }
}

void ioapic_set_pin(struct ioapic *ioapic, const struct wiring *wiring, unsigned pin, bool asserted)
{
    if (!asserted) {
        ioapic->asserted &= ~BIT(pin);
    } else if (!(ioapic->asserted & BIT(pin))) {
        ioapic->asserted |= BIT(pin);
        send(ioapic, wiring, pin);
    }
}

void ioapic_end_interrupt(struct ioapic *ioapic, const struct wiring *wiring, uint8_t vector)
{
    for (unsigned pin = 0; pin < IOAPIC_PIN_COUNT; pin++) {
        if ((ioapic->entries[pin] & APIC_VECTOR) == vector) {
            ioapic->entries[pin] &= ~ENTRY_AWAITS_EOI;
            resample(ioapic, wiring, pin);
        }
    }
}

static unsigned selected_pin(const struct ioapic *ioapic)
{
    return (ioapic->selected - REGISTER_FIRST_ENTRY) / 2;
}

static uint32_t read_window(const struct ioapic *ioapic)
{
    switch (ioapic->selected) {
    case REGISTER_ID:
    case REGISTER_ARBITRATION:
        return ioapic->id;
    case REGISTER_VERSION:
        return VERSION;
    case REGISTER_FIRST_ENTRY ... REGISTER_LAST_ENTRY:
        return half_of(ioapic->entries[selected_pin(ioapic)], ioapic->selected % 2);
    default:
        return 0;
    }
}

static void write_entry(struct ioapic *ioapic, const struct wiring *wiring, uint32_t value)
{
    unsigned pin = selected_pin(ioapic);
    uint64_t old = ioapic->entries[pin];
    uint64_t entry = with_half(old, ioapic->selected % 2, value) & ~ENTRY_READ_ONLY;
    /* A switch to edge mode forgets the missing EOI, and systems use it for that. */
    if (entry & APIC_LEVEL_TRIGGERED) {
        entry |= old & ENTRY_AWAITS_EOI;
    }
    ioapic->entries[pin] = entry;
    resample(ioapic, wiring, pin);
}

uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset)
{
    if (offset == OFFSET_SELECT) {
        return ioapic->selected;
    }
    return offset == OFFSET_WINDOW ? read_window(ioapic) : 0;
}

void ioapic_write(struct ioapic *ioapic, const struct wiring *wiring, uint64_t offset,
                  uint32_t value)
{
    if (offset == OFFSET_SELECT) {
        ioapic->selected = value;
    } else if (offset == OFFSET_EOI) {
        ioapic_end_interrupt(ioapic, wiring, value);
    } else if (offset == OFFSET_WINDOW && ioapic->selected == REGISTER_ID) {
        ioapic->id = value & ID_BITS;
    } else if (offset == OFFSET_WINDOW && ioapic->selected >= REGISTER_FIRST_ENTRY &&
               ioapic->selected <= REGISTER_LAST_ENTRY) {
        write_entry(ioapic, wiring, value);
    }
}
