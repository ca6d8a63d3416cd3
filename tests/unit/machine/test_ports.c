/* The serial port, the real-time clock, power and reset. */
#include "rig.h"

#include <linux/serial_reg.h>
#include <time.h>

#define COM1 0x3f8

static void listen_to_serial(struct rig *rig)
{
    rig_enable_apic(rig);
    rig_route_pin(rig, 4, 0x34);
    rig_out(rig, COM1 + UART_FCR, 1, UART_FCR_ENABLE_FIFO | UART_FCR_TRIGGER_8);
    rig_out(rig, COM1 + UART_MCR, 1, UART_MCR_RTS | UART_MCR_OUT2);
    rig_out(rig, COM1 + UART_IER, 1, UART_IER_RDI);
}

static void only_data_reaches_the_console(void **state)
{
    struct rig *rig = *state;
    rig_out(rig, COM1, 1, 'a');
    rig_out(rig, COM1 + UART_LCR, 1, UART_LCR_DLAB);
    rig_out(rig, COM1, 1, 'd');
    rig_out(rig, COM1 + UART_LCR, 1, UART_LCR_WLEN8);
    rig_out(rig, COM1 + UART_MCR, 1, UART_MCR_LOOP);
    rig_out(rig, COM1, 1, 'l');
    assert_int_equal(rig_in(rig, COM1, 1), 'l');
    assert_int_equal(rig->console.size, 1);
    assert_int_equal(rig->console.data[0], 'a');
}

static void input_waits_for_a_listener_and_fills_the_fifo(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(machine_console_room(rig->machine), 0);
    listen_to_serial(rig);
    assert_int_equal(machine_console_room(rig->machine), 16);
    machine_input_console(rig->machine, (const uint8_t *)"abcdefghijklmnopqrstuvwxyz", 26);
    assert_int_equal(rig_take_interrupt(rig), 0x34);
    for (int i = 0; i < 16; i++) {
        assert_int_equal(rig_in(rig, COM1 + UART_IIR, 1), i <= 8 ? 0xc4 : 0xcc);
        assert_int_equal(rig_in(rig, COM1 + UART_LSR, 1), 0x61);
        assert_int_equal(rig_in(rig, COM1, 1), 'a' + i);
    }
    assert_int_equal(rig_in(rig, COM1 + UART_LSR, 1), 0x60);
    assert_int_equal(rig_in(rig, COM1 + UART_IIR, 1), 0xc1);
}

static void the_transmitter_interrupts_when_empty(void **state)
{
    struct rig *rig = *state;
    listen_to_serial(rig);
    rig_out(rig, COM1 + UART_IER, 1, UART_IER_THRI);
    assert_int_equal(rig_take_interrupt(rig), 0x34);
    assert_int_equal(rig_in(rig, COM1 + UART_IIR, 1), 0xc2);
    assert_int_equal(rig_in(rig, COM1 + UART_IIR, 1), 0xc1);
    rig_end_interrupt(rig);
    rig_out(rig, COM1, 1, 'x');
    assert_int_equal(rig_take_interrupt(rig), 0x34);
}

static unsigned cmos_read(struct rig *rig, uint8_t index)
{
    rig_out(rig, 0x70, 1, index);
    return rig_in(rig, 0x71, 1);
}

static void cmos_write(struct rig *rig, uint8_t index, uint8_t value)
{
    rig_out(rig, 0x70, 2, index | value << 8);
}

static void the_calendar_agrees_with_the_c_library(void **state)
{
    struct rig *rig = *state;
    cmos_write(rig, 0x0b, 0x06); /* binary, 24 hours */
    for (time_t time = 0; time < 4500000000; time += 86400 + 3607) {
        struct tm expected;
        gmtime_r(&time, &expected);
        rig->now = time * NS_PER_SECOND;
        assert_int_equal(cmos_read(rig, 0), expected.tm_sec);
        assert_int_equal(cmos_read(rig, 2), expected.tm_min);
        assert_int_equal(cmos_read(rig, 4), expected.tm_hour);
        assert_int_equal(cmos_read(rig, 6), expected.tm_wday + 1);
        assert_int_equal(cmos_read(rig, 7), expected.tm_mday);
        assert_int_equal(cmos_read(rig, 8), expected.tm_mon + 1);
        assert_int_equal(cmos_read(rig, 0x32) * 100 + cmos_read(rig, 9), expected.tm_year + 1900);
    }
}

static void the_clock_starts_at_the_configured_time(void **state)
{
    struct rig *rig = *state;
    rig->config.start_time = 1700000000 * NS_PER_SECOND + 600000000; /* 22:13:20.6 */
    assert_null(rig_start(rig));
    rig->now = 500000000;
    assert_int_equal(cmos_read(rig, 0), 0x21);
    assert_int_equal(cmos_read(rig, 4), 0x22);
    cmos_write(rig, 0x0b, 0); /* 12 hours */
    assert_int_equal(cmos_read(rig, 4), 0x90);
}

static void a_set_clock_runs_on_across_a_reboot(void **state)
{
    struct rig *rig = *state;
    const uint8_t writes[][2] = {{0x0b, 0x82}, {0x32, 0x20}, {9, 0x24}, {8, 0x02},   {7, 0x28},
                                 {4, 0x23},    {2, 0x59},    {0, 0x59}, {0x0b, 0x02}};
    for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
        cmos_write(rig, writes[i][0], writes[i][1]);
    }
    rig_out(rig, 0xcf9, 1, 6);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_REBOOTED);
    rig->now += NS_PER_SECOND;
    assert_int_equal(cmos_read(rig, 7), 0x29);
    assert_int_equal(cmos_read(rig, 4), 0);
}

static void soft_off_is_final(void **state)
{
    struct rig *rig = *state;
    rig_out(rig, 0x604, 2, 5 << 10);
    rig_out(rig, 0x604, 2, 3 << 10 | 1 << 13);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_LIMIT);
    rig_out(rig, 0x604, 2, 5 << 10 | 1 << 13);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_POWER_OFF);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_POWER_OFF);
}

static void each_kind_of_reset_reloads_the_kernel(void **state)
{
    struct rig *rig = *state;
    char *kernel = rig_memory(rig, RIG_KERNEL_ADDRESS);
    for (int way = 0; way < 3; way++) {
        kernel[0] = kernel[100] = 'x';
        listen_to_serial(rig);
        if (way == 0) {
            rig_out(rig, 0xcf9, 1, 0x0e);
        } else if (way == 1) {
            rig_out(rig, 0x64, 1, 0xfe);
        } else {
            rig->cpu->next_exit = CPU_EXIT_SHUTDOWN;
        }
        assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_REBOOTED);
        assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_LIMIT);
        assert_int_equal(rig->cpu->resets, way + 2);
        assert_string_equal(kernel, "the kernel");
        assert_int_equal(kernel[100], 0);
        assert_int_equal(machine_console_room(rig->machine), 0);
    }
}

static void similar_writes_do_not_reset(void **state)
{
    struct rig *rig = *state;
    rig_out(rig, 0xcf8, 4, 0x80000600); /* its second byte lies on port 0xcf9 */
    rig_out(rig, 0xcf9, 1, 0x02);
    rig_out(rig, 0x64, 1, 0xff);
    rig_out(rig, 0x64, 1, 0xaa);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_LIMIT);
}

static void no_reboot_makes_a_reset_final(void **state)
{
    struct rig *rig = *state;
    rig->config.no_reboot = true;
    assert_null(rig_start(rig));
    rig->cpu->next_exit = CPU_EXIT_SHUTDOWN;
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_RESET);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_RESET);
    assert_int_equal(rig->cpu->resets, 1);
}

static void a_stop_request_is_reported_once(void **state)
{
    struct rig *rig = *state;
    machine_request_stop(rig->machine);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_REQUESTED);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_LIMIT);
}

static void endless_straight_code_returns_to_the_driver(void **state)
{
    struct rig *rig = *state;
    rig->cpu->next_exit = CPU_EXIT_NO_BRANCH;
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_NO_BRANCH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(only_data_reaches_the_console),
        RIG_TEST(input_waits_for_a_listener_and_fills_the_fifo),
        RIG_TEST(the_transmitter_interrupts_when_empty),
        RIG_TEST(the_calendar_agrees_with_the_c_library),
        RIG_TEST(the_clock_starts_at_the_configured_time),
        RIG_TEST(a_set_clock_runs_on_across_a_reboot),
        RIG_TEST(soft_off_is_final),
        RIG_TEST(each_kind_of_reset_reloads_the_kernel),
        RIG_TEST(similar_writes_do_not_reset),
        RIG_TEST(no_reboot_makes_a_reset_final),
        RIG_TEST(a_stop_request_is_reported_once),
        RIG_TEST(endless_straight_code_returns_to_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
