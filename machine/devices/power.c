#include "machine/devices/power.h"

#include "machine/devices/layout.h"

#define STATUS_PORT POWER_EVENT_PORT
#define ENABLE_PORT (POWER_EVENT_PORT + 2)

#define EVENT_POWER_BUTTON BIT(8)
#define CONTROL_ACPI_MODE BIT(0)
#define CONTROL_SLEEP_TYPE_SHIFT 10
#define CONTROL_SLEEP_TYPE (7u << CONTROL_SLEEP_TYPE_SHIFT)
#define CONTROL_SLEEP BIT(13)

#define RESET_CONTROL_RESET_CPU BIT(2)

/* The commands from 0xf0 pulse the lines whose bits are clear. Line 0 is reset. */
#define KEYBOARD_PULSE 0xf0u
#define KEYBOARD_RESET_LINE 0x01u

bool power_decodes(uint16_t port)
{
    return (port >= POWER_EVENT_PORT && port < POWER_CONTROL_PORT + POWER_CONTROL_PORT_COUNT) ||
           port == RESET_CONTROL_PORT || port == KEYBOARD_COMMAND_PORT;
}

/* The place of a port's byte within its 16-bit register. */
static unsigned byte_shift(uint16_t port)
{
    return port % 2 * 8;
}

uint8_t power_read(const struct power *power, uint16_t port)
{
    switch (port) {
    case STATUS_PORT ... STATUS_PORT + 1:
        return power->status >> byte_shift(port);
    case ENABLE_PORT ... ENABLE_PORT + 1:
        return power->enable >> byte_shift(port);
    case POWER_CONTROL_PORT:
        return CONTROL_ACPI_MODE;
    default:
        /* For the keyboard controller this says "ready", which Linux awaits before a reset. */
        return 0;
    }
}

static void request(struct power *power, const struct wiring *wiring, enum power_request what)
{
    power->request = what;
    cpu_request_exit(wiring->cpu);
}

void power_write(struct power *power, const struct wiring *wiring, uint16_t port, uint8_t value)
{
    uint16_t bits = value << byte_shift(port);
    switch (port) {
    case STATUS_PORT ... STATUS_PORT + 1:
        power->status &= ~bits;
        break;
    case ENABLE_PORT ... ENABLE_PORT + 1:
        power->enable = (power->enable & ~(UINT8_MAX << byte_shift(port))) | bits;
        break;
    case POWER_CONTROL_PORT + 1:
        if ((bits & CONTROL_SLEEP) &&
            (bits & CONTROL_SLEEP_TYPE) >> CONTROL_SLEEP_TYPE_SHIFT == POWER_SLEEP_TYPE_OFF) {
            request(power, wiring, POWER_TURN_OFF);
        }
        break;
    case RESET_CONTROL_PORT:
        if (value & RESET_CONTROL_RESET_CPU) {
            request(power, wiring, POWER_RESET);
        }
        break;
    case KEYBOARD_COMMAND_PORT:
        if ((value & (KEYBOARD_PULSE | KEYBOARD_RESET_LINE)) == KEYBOARD_PULSE) {
            request(power, wiring, POWER_RESET);
        }
        break;
    default:
        break;
    }
}

void power_press_button(struct power *power)
{
    power->status |= EVENT_POWER_BUTTON;
}

bool power_interrupt(const struct power *power)
{
    return power->status & power->enable;
}
