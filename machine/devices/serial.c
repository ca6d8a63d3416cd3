#include "machine/devices/serial.h"

#include <linux/serial_reg.h>
#include <string.h>

#define IER_BITS 0x0f
#define MCR_BITS 0x1f
#define IIR_FIFOS_ENABLED 0xc0

static bool has_fifo(const struct serial *serial)
{
    return serial->fifo_control & UART_FCR_ENABLE_FIFO;
}

static size_t free_space(const struct serial *serial)
{
    return (has_fifo(serial) ? SERIAL_FIFO_SIZE : 1) - serial->received_count;
}

static bool is_looped_back(const struct serial *serial)
{
    return serial->modem_control & UART_MCR_LOOP;
}

static bool selects_divisor(const struct serial *serial, unsigned offset)
{
    return (serial->line_control & UART_LCR_DLAB) && offset <= UART_DLM;
}

static uint8_t pending_interrupt(const struct serial *serial)
{
    static const uint8_t trigger_levels[] = {1, 4, 8, 14};
    if ((serial->interrupt_enable & UART_IER_RDI) && serial->received_count) {
        uint8_t trigger = trigger_levels[UART_FCR_R_TRIG_BITS(serial->fifo_control)];
        return serial->received_count >= trigger ? UART_IIR_RDI : UART_IIR_RX_TIMEOUT;
    }
    if ((serial->interrupt_enable & UART_IER_THRI) && serial->transmit_interrupt) {
        return UART_IIR_THRI;
    }
    return UART_IIR_NO_INT;
}

bool serial_interrupt(const struct serial *serial)
{
    /* On a PC, OUT2 connects the chip to its interrupt line. */
    return (serial->modem_control & UART_MCR_OUT2) && pending_interrupt(serial) != UART_IIR_NO_INT;
}

size_t serial_room(const struct serial *serial)
{
    bool listens = (serial->modem_control & UART_MCR_RTS) &&
                   (serial->interrupt_enable & UART_IER_RDI) && !is_looped_back(serial);
    return listens ? free_space(serial) : 0;
}

void serial_receive(struct serial *serial, const uint8_t *bytes, size_t size)
{
    size_t count = min_u64(size, serial_room(serial));
    for (size_t i = 0; i < count; i++) {
        serial->received[serial->received_count++] = bytes[i];
    }
}

static uint8_t read_data(struct serial *serial)
{
    if (!serial->received_count) {
        return 0;
    }
    uint8_t byte = serial->received[0];
    memmove(serial->received, serial->received + 1, --serial->received_count);
    return byte;
}

static uint8_t read_interrupt_id(struct serial *serial)
{
    uint8_t id = pending_interrupt(serial);
    if (id == UART_IIR_THRI) {
        serial->transmit_interrupt = false;
    }
    return id | (has_fifo(serial) ? IIR_FIFOS_ENABLED : 0);
}

static uint8_t read_modem_status(const struct serial *serial)
{
    uint8_t outputs = serial->modem_control;
    if (!is_looped_back(serial)) {
        return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    }
    return (outputs & UART_MCR_DTR ? UART_MSR_DSR : 0) |
           (outputs & UART_MCR_RTS ? UART_MSR_CTS : 0) |
           (outputs & UART_MCR_OUT1 ? UART_MSR_RI : 0) |
           (outputs & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

uint8_t serial_read(struct serial *serial, unsigned offset)
{
    if (selects_divisor(serial, offset)) {
        return serial->divisor[offset];
    }
    switch (offset) {
    case UART_RX:
        return read_data(serial);
    case UART_IER:
        return serial->interrupt_enable;
    case UART_IIR:
        return read_interrupt_id(serial);
    case UART_LCR:
        return serial->line_control;
    case UART_MCR:
        return serial->modem_control;
    case UART_LSR:
        return UART_LSR_TEMT | UART_LSR_THRE | (serial->received_count ? UART_LSR_DR : 0);
    case UART_MSR:
        return read_modem_status(serial);
    default:
        return serial->scratch;
    }
}

static void transmit(struct serial *serial, const struct wiring *wiring, uint8_t byte)
{
    if (!is_looped_back(serial)) {
        wiring->host.write_console(wiring->host.context, &byte, 1);
    } else if (free_space(serial)) {
        serial->received[serial->received_count++] = byte;
    }
    serial->transmit_interrupt = true;
}

static void write_fifo_control(struct serial *serial, uint8_t value)
{
    bool enable = value & UART_FCR_ENABLE_FIFO;
    if (enable != has_fifo(serial) || (enable && (value & UART_FCR_CLEAR_RCVR))) {
        serial->received_count = 0;
    }
    serial->fifo_control = enable ? value & (UART_FCR_ENABLE_FIFO | UART_FCR_TRIGGER_MASK) : 0;
}

void serial_write(struct serial *serial, const struct wiring *wiring, unsigned offset,
                  uint8_t value)
{
    if (selects_divisor(serial, offset)) {
        serial->divisor[offset] = value;
        return;
    }
    switch (offset) {
    case UART_TX:
        transmit(serial, wiring, value);
        break;
    case UART_IER:
        /* The transmitter is always empty, so enabling its interrupt raises it. */
        if (value & ~serial->interrupt_enable & UART_IER_THRI) {
            serial->transmit_interrupt = true;
        }
        serial->interrupt_enable = value & IER_BITS;
        break;
    case UART_FCR:
        write_fifo_control(serial, value);
        break;
    case UART_LCR:
        serial->line_control = value;
        break;
    case UART_MCR:
        serial->modem_control = value & MCR_BITS;
        break;
    case UART_SCR:
        serial->scratch = value;
        break;
    default:
        break;
    }
}
