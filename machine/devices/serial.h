/*
 * The console: a 16550A UART on an infinitely fast line. A byte is sent the moment it is written,
 * and the receiver's time-out has always passed.
 */
#pragma once

#include "machine/devices/wiring.h"

#define SERIAL_FIFO_SIZE 16

/* A zeroed struct is the state after reset. */
struct serial {
    uint8_t received[SERIAL_FIFO_SIZE]; /* oldest first */
    uint8_t received_count;
    uint8_t divisor[2];
    uint8_t interrupt_enable;
    uint8_t fifo_control;
    uint8_t line_control;
    uint8_t modem_control;
    uint8_t scratch;
    bool transmit_interrupt;
};

uint8_t serial_read(struct serial *serial, unsigned offset);
void serial_write(struct serial *serial, const struct wiring *wiring, unsigned offset,
                  uint8_t value);
bool serial_interrupt(const struct serial *serial);

/*
 * There is room only while the guest listens, with RTS raised and the receive interrupt enabled.
 * Drivers empty the FIFO as they start, and would otherwise lose what was typed ahead.
 */
size_t serial_room(const struct serial *serial);
void serial_receive(struct serial *serial, const uint8_t *bytes, size_t size);
