/* Breakpoints, watchpoints and the rest of what cpu.h offers to those who look on. */
#include "guest/board.h"
#include "pc.h"
#include "testing.h"

#include <stdlib.h>
#include <string.h>

#define SECOND_INSTRUCTION (LOWER_WINDOW + 2)
#define SECOND_FRAME (FRAMES + GUEST_PAGE_SIZE)
#define WATCHED (SECOND_FRAME + 8)
#define WATCHED_SIZE 4

struct fixture {
    struct image image;
    struct pc pc;
};

static int set_up(void **state)
{
    const char *name = *state;
    struct fixture *fixture = malloc(sizeof(*fixture));
    assert_non_null(fixture);
    image_load(&fixture->image);
    pc_start(&fixture->pc, &fixture->image, image_find_case(&fixture->image, name),
             (struct cpu_tuning){0});
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    pc_release(&fixture->pc);
    image_release(&fixture->image);
    free(fixture);
    return 0;
}

static struct pc *pc_of(void **state)
{
    return &((struct fixture *)*state)->pc;
}

static struct guest_registers registers_of(const struct pc *pc)
{
    struct guest_registers registers;
    cpu_get_registers(pc->cpu, &registers);
    return registers;
}

static void assert_stops(struct pc *pc, enum cpu_exit exit, uint64_t rbx)
{
    assert_int_equal(pc_run(pc, POSITION_END), exit);
    assert_int_equal(registers_of(pc).gpr[RBX], rbx);
}

static void assert_runs_to_the_end(struct pc *pc)
{
    assert_int_equal(pc_run(pc, POSITION_END), CPU_EXIT_LIMIT);
    assert_true(pc->is_done);
}

static void test_breakpoint_stops_before_each_execution(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    for (uint64_t round = 0; round < 10; round++) {
        assert_stops(pc, CPU_EXIT_BREAKPOINT, 2 * round + 1);
        assert_int_equal(registers_of(pc).rip, SECOND_INSTRUCTION);
    }
    assert_runs_to_the_end(pc);
}

static void run_until_rbx(struct pc *pc, uint64_t rbx)
{
    while (registers_of(pc).gpr[RBX] != rbx) {
        pc_run(pc, (struct position){.branches = cpu_position(pc->cpu).branches + 1});
    }
}

static void test_breakpoints_nest_and_reach_translated_code(void **state)
{
    struct pc *pc = pc_of(state);
    run_until_rbx(pc, 8);
    cpu_add_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    cpu_add_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 9);
    cpu_remove_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 11);
    cpu_remove_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    assert_runs_to_the_end(pc);
}

static void test_breakpoint_is_not_lost_to_a_limit_at_the_same_place(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_breakpoint(pc->cpu, LOWER_WINDOW);
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 0);
    /* The ret, the loop's branch and the next call. */
    struct position next_call = {.branches = cpu_position(pc->cpu).branches + 3};
    assert_int_equal(pc_run(pc, next_call), CPU_EXIT_LIMIT);
    assert_int_equal(registers_of(pc).rip, LOWER_WINDOW);
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 2);
}

static void test_breakpoint_belongs_to_an_address_and_not_to_a_frame(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_breakpoint(pc->cpu, FRAMES + 2);
    assert_runs_to_the_end(pc);
}

static void test_reset_keeps_marks_and_the_position(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_breakpoint(pc->cpu, SECOND_INSTRUCTION);
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 1);
    struct position first = cpu_position(pc->cpu);

    memcpy(pc->ram.bytes, pc->image->memory.bytes, RAM_SIZE);
    pc_restart(pc);
    assert_true(position_equal(cpu_position(pc->cpu), first));
    assert_stops(pc, CPU_EXIT_BREAKPOINT, 1);
    assert_int_equal(cpu_position(pc->cpu).branches, 2 * first.branches);
}

static void assert_hit(struct pc *pc, uint64_t rbx, struct watch_hit expected)
{
    assert_stops(pc, CPU_EXIT_WATCHPOINT, rbx);
    const struct watch_hit *hits;
    size_t count = cpu_watch_hits(pc->cpu, &hits);
    assert_true(count > 0);
    enum access access = 0;
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(hits[i].address, expected.address);
        assert_int_equal(hits[i].size, expected.size);
        access |= hits[i].access;
    }
    assert_int_equal(access & expected.access, expected.access);
}

static void test_watchpoint_on_writes(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_WRITE);
    assert_hit(pc, 1, (struct watch_hit){WATCHED, 4, ACCESS_WRITE});
    assert_hit(pc, 4, (struct watch_hit){WATCHED + 2, 2, ACCESS_WRITE});
    assert_hit(pc, 5, (struct watch_hit){SECOND_FRAME, 24, ACCESS_WRITE});
    assert_runs_to_the_end(pc);
}

/* The scan ends before the range, and the instruction that reads it last faults. */
static void test_watchpoint_on_reads(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_READ);
    assert_hit(pc, 2, (struct watch_hit){WATCHED - 4, 8, ACCESS_READ});
    assert_hit(pc, 4, (struct watch_hit){WATCHED + 2, 2, ACCESS_READ});
    assert_runs_to_the_end(pc);
}

static void test_watchpoints_nest_and_reach_cached_pages(void **state)
{
    struct pc *pc = pc_of(state);
    while (registers_of(pc).gpr[RBX] != 1) {
        struct position now = cpu_position(pc->cpu);
        pc_run(pc, (struct position){now.branches, now.steps + 1});
    }
    cpu_add_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_WRITE);
    cpu_add_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_WRITE);
    assert_stops(pc, CPU_EXIT_WATCHPOINT, 1);
    cpu_remove_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_WRITE);
    assert_stops(pc, CPU_EXIT_WATCHPOINT, 4);
    cpu_remove_watchpoint(pc->cpu, WATCHED, WATCHED_SIZE, ACCESS_WRITE);
    assert_runs_to_the_end(pc);
}

static void test_peeking_changes_nothing(void **state)
{
    struct pc *pc = pc_of(state);
    assert_runs_to_the_end(pc);
    uint8_t *before = malloc(RAM_SIZE);
    assert_non_null(before);
    memcpy(before, pc->ram.bytes, RAM_SIZE);

    gpa_t physical;
    gva_t untouched = 5 * GUEST_PAGE_SIZE + 7;
    assert_true(cpu_peek_translate(pc->cpu, PAGE_TABLE_ROOT, LOWER_WINDOW + untouched, &physical));
    assert_int_equal(physical, FRAMES + untouched);
    assert_false(cpu_peek_translate(pc->cpu, PAGE_TABLE_ROOT, 0, &physical));
    assert_false(cpu_peek_translate(pc->cpu, PAGE_TABLE_ROOT, BIT(60) + FRAMES, &physical));
    assert_false(cpu_peek_translate(pc->cpu, RAM_SIZE, FRAMES, &physical));
    assert_memory_equal(pc->ram.bytes, before, RAM_SIZE);
    free(before);
}

static void test_dma_that_leaves_ram_writes_nothing(void **state)
{
    struct pc *pc = pc_of(state);
    const uint64_t ones = UINT64_MAX;
    assert_false(cpu_write_physical(pc->cpu, RAM_SIZE - 4, &ones, sizeof(ones)));
    assert_false(cpu_write_physical(pc->cpu, UINT64_MAX - 3, &ones, sizeof(ones)));
    assert_memory_equal(pc->ram.bytes, pc->image->memory.bytes, RAM_SIZE);
}

/* A driver that stopped there would find the machine at its last position, and not yet reset. */
static void test_watchpoint_does_not_put_off_a_shutdown(void **state)
{
    struct pc *pc = pc_of(state);
    cpu_add_watchpoint(pc->cpu, IDT, GUEST_PAGE_SIZE, ACCESS_READ);
    assert_int_equal(cpu_run(pc->cpu, POSITION_END), CPU_EXIT_SHUTDOWN);
}

/* The program ends at once, and leaves behind it a window of 1 GiB that is all nops. */
static void test_code_without_a_branch_gives_way(void **state)
{
    struct pc *pc = pc_of(state);
    assert_runs_to_the_end(pc);
    for (int round = 0; round < 3; round++) {
        uint64_t steps_before = cpu_position(pc->cpu).steps;
        assert_int_equal(cpu_run(pc->cpu, POSITION_END), CPU_EXIT_NO_BRANCH);
        assert_in_range(cpu_position(pc->cpu).steps, steps_before + 1, MIB);
        assert_int_equal(registers_of(pc).rip, LOWER_WINDOW + cpu_position(pc->cpu).steps);
    }
}

#define ON_PROGRAM(test, name) \
    cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, name)
#define ON_CALLS(test) ON_PROGRAM(test, "calls_in_the_window")
#define ON_ACCESSES(test) ON_PROGRAM(test, "accesses_to_the_second_frame")

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_CALLS(test_breakpoint_stops_before_each_execution),
        ON_CALLS(test_breakpoints_nest_and_reach_translated_code),
        ON_CALLS(test_breakpoint_is_not_lost_to_a_limit_at_the_same_place),
        ON_CALLS(test_breakpoint_belongs_to_an_address_and_not_to_a_frame),
        ON_CALLS(test_reset_keeps_marks_and_the_position),
        ON_ACCESSES(test_watchpoint_on_writes),
        ON_ACCESSES(test_watchpoint_on_reads),
        ON_ACCESSES(test_watchpoints_nest_and_reach_cached_pages),
        ON_PROGRAM(test_watchpoint_does_not_put_off_a_shutdown, "triple_fault_from_a_bad_stack"),
        ON_PROGRAM(test_code_without_a_branch_gives_way, "window_of_nops"),
        ON_CALLS(test_peeking_changes_nothing),
        ON_CALLS(test_dma_that_leaves_ram_writes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
