/* Register numbers and expected values are written out from the SDM, not shared with the device. */
#include "rig.h"

enum {
    APIC_BASE = 0x1b,
    TSC_DEADLINE = 0x6e0,
    TPR = 0x808,
    PPR = 0x80a,
    EOI = 0x80b,
    SVR = 0x80f,
    ICR = 0x830,
    LVT_TIMER = 0x832,
    INITIAL_COUNT = 0x838,
    CURRENT_COUNT = 0x839,
    DIVIDE = 0x83e,
    SELF_IPI = 0x83f,
};

static void interrupts_come_in_order_of_priority(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_wrmsr(rig, SELF_IPI, 0x41);
    rig_wrmsr(rig, SELF_IPI, 0x45);
    assert_int_equal(rig_take_interrupt(rig), 0x45);
    assert_int_equal(rig_rdmsr(rig, PPR), 0x40);
    assert_int_equal(rig_take_interrupt(rig), 0);

    rig_wrmsr(rig, SELF_IPI, 0xff);
    assert_int_equal(rig_take_interrupt(rig), 0xff);
    rig_end_interrupt(rig);
    assert_int_equal(rig_take_interrupt(rig), 0);
    rig_end_interrupt(rig);
    assert_int_equal(rig_take_interrupt(rig), 0x41);
}

static void cr8_holds_interrupts_back(void **state)
{
    struct rig *rig = *state;
    const struct cpu_board *board = &rig->cpu->board;
    rig_enable_apic(rig);
    board->write_task_priority(board->context, 5);
    assert_int_equal(rig_rdmsr(rig, TPR), 0x50);
    rig_wrmsr(rig, SELF_IPI, 0x5f);
    assert_false(rig->cpu->interrupt_line);
    rig_wrmsr(rig, TPR, 0x4f);
    assert_int_equal(board->read_task_priority(board->context), 4);
    assert_int_equal(rig_take_interrupt(rig), 0x5f);
}

static void commands_reach_only_this_cpu(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_wrmsr(rig, ICR, BIT(32) | 0x30); /* APIC 1 */
    rig_wrmsr(rig, ICR, 0xc0000 | 0x30); /* all but self */
    rig_wrmsr(rig, ICR, 0x40000 | 0x05); /* an illegal vector */
    rig_wrmsr(rig, ICR, 0x40500 | 0x30); /* INIT */
    assert_false(rig->cpu->interrupt_line);
    rig_wrmsr(rig, ICR, BIT(32) | 0x830); /* logical, first of cluster 0 */
    assert_int_equal(rig_take_interrupt(rig), 0x30);
    rig_wrmsr(rig, ICR, 0x400);
    assert_int_equal(rig->cpu->nmis, 1);
}

static void illegal_accesses_fault(void **state)
{
    struct rig *rig = *state;
    uint64_t value;
    assert_false(rig->cpu->board.read_apic_msr(rig->cpu->board.context, EOI, &value));
    assert_false(rig_wrmsr(rig, EOI, 1));
    assert_false(rig_wrmsr(rig, PPR, 0));
    assert_false(rig_wrmsr(rig, TPR, BIT(32)));
    assert_false(rig_wrmsr(rig, 0x8ff, 0));
    assert_false(rig_wrmsr(rig, APIC_BASE, 0xfee00900)); /* straight to xAPIC mode */
}

static void xapic_mode_works_through_memory(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(rig_rdmsr(rig, APIC_BASE), 0xfee00d00);
    assert_int_equal(rig_load(rig, 0xfee00030, 4), UINT32_MAX);
    assert_true(rig_wrmsr(rig, APIC_BASE, 0xfee00100));
    assert_true(rig_wrmsr(rig, APIC_BASE, 0xfee00900));
    assert_false(rig_wrmsr(rig, SVR, 0x1ff));
    rig_store(rig, 0xfee000f0, 4, 0x1ff);
    rig_store(rig, 0xfee000d0, 4, 0x04000000);
    rig_store(rig, 0xfee00310, 4, 0x06000000);
    rig_store(rig, 0xfee00300, 4, 0x822);
    assert_int_equal(rig_take_interrupt(rig), 0x22);
    assert_int_equal(rig_load(rig, 0xfee00110, 4), BIT(2));
}

static void the_deadline_follows_the_tsc_and_reads_no_clock(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_wrmsr(rig, TSC_DEADLINE, 5000);
    assert_int_equal(machine_timer_deadline(rig->machine), MACHINE_NO_DEADLINE);
    rig_wrmsr(rig, LVT_TIMER, 0x40000 | 0xec);
    rig_wrmsr(rig, TSC_DEADLINE, 5000);
    assert_int_equal(machine_timer_deadline(rig->machine), 5000);
    rig->cpu->tsc_offset = -1000;
    assert_int_equal(machine_timer_deadline(rig->machine), 6000);
    rig->cpu->tsc_offset = 9000;
    assert_int_equal(machine_timer_deadline(rig->machine), 0);

    machine_input_timer(rig->machine);
    assert_int_equal(rig_take_interrupt(rig), 0xec);
    rig_end_interrupt(rig);
    assert_int_equal(rig_rdmsr(rig, TSC_DEADLINE), 0);
    machine_input_timer(rig->machine);
    assert_false(rig->cpu->interrupt_line);
    assert_int_equal(rig->clock_reads, 0);
}

static void a_one_shot_count_runs_down(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_wrmsr(rig, LVT_TIMER, 0x50);
    rig_wrmsr(rig, DIVIDE, 0x3); /* by 16 */
    rig->now = 100;
    rig_wrmsr(rig, INITIAL_COUNT, 1000);
    assert_int_equal(machine_timer_deadline(rig->machine), 16100);
    rig->now = 100 + 16 * 400;
    assert_int_equal(rig_rdmsr(rig, CURRENT_COUNT), 600);
    rig_wrmsr(rig, DIVIDE, 0xb); /* by 1 */
    assert_int_equal(machine_timer_deadline(rig->machine), rig->now + 600);
    machine_input_timer(rig->machine);
    assert_int_equal(rig_take_interrupt(rig), 0x50);
    assert_int_equal(rig_rdmsr(rig, CURRENT_COUNT), 0);
    assert_int_equal(machine_timer_deadline(rig->machine), MACHINE_NO_DEADLINE);
}

static void a_periodic_count_reloads_and_cannot_flood(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_wrmsr(rig, LVT_TIMER, 0x20000 | 0x50);
    rig_wrmsr(rig, INITIAL_COUNT, 500000); /* by 2, after reset */
    machine_input_timer(rig->machine);
    assert_int_equal(machine_timer_deadline(rig->machine), 2000000);

    rig_wrmsr(rig, INITIAL_COUNT, 1);
    machine_input_timer(rig->machine);
    assert_int_equal(machine_timer_deadline(rig->machine), 100002);
}

static void a_level_interrupt_repeats_until_its_cause_is_gone(void **state)
{
    struct rig *rig = *state;
    rig_enable_apic(rig);
    rig_out(rig, 0x602, 2, 0x100);
    machine_input_power_button(rig->machine);
    assert_false(rig->cpu->interrupt_line);
    rig_route_pin(rig, 9, 0x8000 | 0x39);
    assert_int_equal(rig_take_interrupt(rig), 0x39);
    assert_int_equal(rig_load(rig, 0xfec00010, 4), 0xc039);
    rig_end_interrupt(rig);
    assert_int_equal(rig_take_interrupt(rig), 0x39);
    rig_out(rig, 0x600, 2, 0x100);
    rig_end_interrupt(rig);
    assert_false(rig->cpu->interrupt_line);
    assert_int_equal(rig_load(rig, 0xfec00010, 4), 0x8039);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(interrupts_come_in_order_of_priority),
        RIG_TEST(cr8_holds_interrupts_back),
        RIG_TEST(commands_reach_only_this_cpu),
        RIG_TEST(illegal_accesses_fault),
        RIG_TEST(xapic_mode_works_through_memory),
        RIG_TEST(the_deadline_follows_the_tsc_and_reads_no_clock),
        RIG_TEST(a_one_shot_count_runs_down),
        RIG_TEST(a_periodic_count_reloads_and_cannot_flood),
        RIG_TEST(a_level_interrupt_repeats_until_its_cause_is_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
