/*
 * Power and reset: ACPI's fixed registers, with the power button and soft-off; the chipset's reset
 * control register; and, of a keyboard controller, only the command that resets the machine.
 */
#pragma once

#include "machine/devices/wiring.h"

/* Values that the ACPI tables tell the guest to write. */
#define POWER_SLEEP_TYPE_OFF 5
#define POWER_RESET_VALUE 0x06

enum power_request {
    POWER_STAY_ON,
    POWER_TURN_OFF,
    POWER_RESET,
};

/* A zeroed struct is the state after reset. */
struct power {
    uint16_t status;
    uint16_t enable;
    enum power_request request; /* making one ends the CPU's run */
};

/* These take port numbers, since the registers are scattered. */
bool power_decodes(uint16_t port);
uint8_t power_read(const struct power *power, uint16_t port);
void power_write(struct power *power, const struct wiring *wiring, uint16_t port, uint8_t value);

void power_press_button(struct power *power);
bool power_interrupt(const struct power *power);
