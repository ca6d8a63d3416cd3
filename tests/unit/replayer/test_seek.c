/* Seeking and stepping back, against a straight run. */
#include "rewrite.h"
#include "straight_run.h"

#include "replayer/hooks.h"

#include <unistd.h>

#define ALTERED "altered.rec"
#define DENSE ((struct checkpoint_options){.no_cache = true, .branch_interval = 200000})

static void test_random_seeks(void **state)
{
    struct replay *replay = open_seekable(RECORDING, DENSE, NULL);
    expect_random_seeks(*state, replay, 1, 150);
    expect_completion(replay);
    replay_close(replay);
}

static void test_every_step_back_from_the_end(void **state)
{
    const struct straight_run *run = *state;
    struct replay *replay = open_seekable(RECORDING, DENSE, NULL);
    expect_completion(replay);
    for (const struct moment *moment = &run->moments[run->count - 1]; moment > run->moments;
         moment--) {
        expect_success(moment->follows_directly
                           ? replay_step_back(replay)
                           : replay_seek(replay, target_at(moment[-1].position)));
        expect_moment(replay, moment - 1);
    }
    expect_success(replay_step_back(replay));
    expect_moment(replay, run->moments);
    expect_completion(replay);
    replay_close(replay);
}

/* One at every branch count catches the disk's requests while they are pending. */
static void test_every_checkpoint_leads_to_the_end(void **state)
{
    const struct straight_run *run = *state;
    const struct moment *first = moment_from(run, (struct position){3836000, 0});
    struct checkpoint_options options = {.cache_directory = "cache", .branch_interval = 3836000};
    struct replay *replay = open_seekable(RECORDING, options, NULL);
    expect_completion(replay);
    replay_close(replay);

    options.branch_interval = 1;
    replay = open_seekable(RECORDING, options, NULL);
    expect_success(replay_seek(replay, TO_THE_END));
    struct position position = replay_position(replay);
    while (position_before(first->position, position)) {
        struct position before = replay_checkpoint_before(replay, position);
        assert_true(position_before(before, position));
        assert_true(position.branches - before.branches <= 1);
        position = before;
        expect_success(replay_seek(replay, target_at(position)));
        expect_moment(replay, moment_from(run, position));
        if (position.branches % 16 == 0) {
            expect_completion(replay);
        }
    }
    assert_int_equal(replay_checkpoint_before(replay, position).branches, 0);
    replay_close(replay);
}

static void test_a_time_is_the_first_position_that_has_it(void **state)
{
    const struct straight_run *run = *state;
    struct replay *replay = open_seekable(RECORDING, DENSE, NULL);
    expect_completion(replay);
    uint64_t start = replay_time(replay) - replay_elapsed(replay);
    unsigned changes = 0;
    for (const struct moment *moment = &run->moments[run->count - 1]; moment > run->moments;
         moment--) {
        if (moment->follows_directly && moment->elapsed != moment[-1].elapsed) {
            struct replay_target elapsed = {TARGET_ELAPSED, .nanoseconds = moment->elapsed};
            struct replay_target date = {TARGET_UNIX_TIME,
                                         .nanoseconds = start + moment[-1].elapsed + 1};
            expect_success(replay_seek(replay, elapsed));
            expect_moment(replay, moment);
            expect_success(replay_seek(replay, TO_THE_END));
            expect_success(replay_seek(replay, date));
            expect_moment(replay, moment);
            changes++;
        }
    }
    assert_true(changes >= 3);
    expect_success(replay_seek(replay, (struct replay_target){.kind = TARGET_ELAPSED}));
    expect_moment(replay, run->moments);
    expect_error(replay_seek(replay, (struct replay_target){TARGET_UNIX_TIME, .nanoseconds = 1}),
                 ERROR_FAILED, "before the recording's start");
    replay_close(replay);
}

static void test_too_many_steps_mean_the_next_count(void **state)
{
    struct replay *replay = open_seekable(RECORDING, DENSE, NULL);
    expect_completion(replay);
    expect_success(replay_seek(replay, target_at((struct position){10, UINT64_MAX})));
    expect_moment(replay, moment_from(*state, (struct position){11, 0}));
    replay_close(replay);
}

struct counter {
    struct replay *replay;
    unsigned calls;
};

static void count_and_stop(void *context)
{
    struct counter *counter = context;
    counter->calls++;
    replay_stop(counter->replay, NULL);
}

static void count_access(void *context, gva_t address, uint64_t size, enum access access)
{
    (void)address;
    (void)size;
    (void)access;
    count_and_stop(context);
}

static void test_a_seek_is_silent_and_leaves_the_hooks(void **state)
{
    const struct straight_run *run = *state;
    const struct moment *moment = moment_from(run, AFTER_DISK_WRITE);
    struct buffer console = {0};
    struct replay *replay = open_seekable(RECORDING, DENSE, &console);
    struct guest_registers registers;
    expect_success(replay_seek(replay, target_at(moment->position)));
    replay_get_registers(replay, &registers);

    struct counter counter = {replay, 0};
    struct hook *breakpoint = hook_instruction(replay, registers.rip, count_and_stop, &counter);
    struct hook *watch = hook_memory(replay, 0, GIB, ACCESS_WRITE, count_access, &counter);
    hook_reboot(replay, count_and_stop, &counter);
    expect_success(replay_seek(replay, target_at((struct position){0})));
    expect_success(replay_seek(replay, TO_THE_END));
    assert_int_equal(counter.calls, 0);
    assert_int_equal(console.size, 0);

    /* The second seek goes nowhere, and the hook has yet to fire all the same. */
    for (unsigned round = 1; round <= 2; round++) {
        expect_success(replay_seek(replay, target_at(moment->position)));
        expect_success(replay_run(replay, TO_THE_END));
        expect_moment(replay, moment);
        assert_int_equal(counter.calls, round);
    }
    hook_remove(replay, breakpoint);
    expect_success(replay_run(replay, TO_THE_END));
    assert_int_equal(counter.calls, 3);
    hook_remove(replay, watch);
    expect_success(replay_run(replay, TO_THE_END));
    assert_int_equal(counter.calls, 4);
    expect_completion(replay);
    assert_int_equal(console.size, run->console.size - moment->console_size);
    assert_memory_equal(console.data, run->console.data + moment->console_size, console.size);
    buffer_free(&console);
    replay_close(replay);
}

static bool is_set(void *context)
{
    return *(bool *)context;
}

static void test_an_interrupted_seek_can_go_on(void **state)
{
    bool interrupts = true;
    struct checkpoint_options options = DENSE;
    options.is_interrupted = is_set;
    options.context = &interrupts;
    struct replay *replay = open_seekable(RECORDING, options, NULL);
    expect_success(replay_seek(replay, target_at(AFTER_DISK_WRITE)));
    expect_success(replay_run(replay, TO_THE_END));
    assert_true(position_before(replay_position(replay), AFTER_DISK_WRITE));
    interrupts = false;
    expect_random_seeks(*state, replay, 2, 3);
    replay_close(replay);
}

static void test_memory_stays_within_its_budget(void **state)
{
    const uint64_t budgets[] = {1, 64 * KIB, 256 * KIB};
    for (size_t i = 0; i < ARRAY_SIZE(budgets); i++) {
        /* No file has room, so every checkpoint is in memory. */
        struct checkpoint_options options = DENSE;
        options.cache_size = 1;
        options.memory_budget = budgets[i];
        struct replay *replay = open_seekable(RECORDING, options, NULL);
        expect_completion(replay);
        if (budgets[i] == 256 * KIB) {
            assert_true(replay_checkpoint_before(replay, POSITION_END).branches > 3000000);
        }
        for (uint64_t seed = 0; seed < 8; seed++) {
            assert_true(replay_summarize_checkpoints(replay).memory_bytes <= budgets[i]);
            expect_random_seeks(*state, replay, seed, 1);
        }
        replay_close(replay);
    }
}

static void expect_recovery(const struct straight_run *run, enum error_kind kind, const char *text)
{
    struct replay *replay = open_seekable(ALTERED, DENSE, NULL);
    for (unsigned round = 0; round < 2; round++) {
        expect_error(replay_seek(replay, TO_THE_END), kind, text);
        const struct moment *last = moment_from(run, replay_position(replay));
        assert_true(last->follows_directly);
        expect_error(replay_seek(replay, target_at(last->position)), kind, text);
        expect_success(replay_step_back(replay));
        expect_moment(replay, last - 1);
        expect_success(replay_seek(replay, target_at(run->moments[1].position)));
        expect_moment(replay, &run->moments[1]);
    }
    replay_close(replay);
}

static void test_seeking_after_truncation(void **state)
{
    struct buffer file = load_file(RECORDING);
    save_file(ALTERED, file.data, file.size - 1);
    expect_recovery(*state, ERROR_TRUNCATED, "truncated");
    buffer_free(&file);
}

static void spoil_disk_inputs(void *context, struct batch *batch)
{
    (void)context;
    for (size_t i = 0; i < batch->count; i++) {
        batch->events[i].check.rip ^= batch->events[i].kind == EVENT_DISK;
    }
}

static void test_seeking_after_divergence(void **state)
{
    unlink(ALTERED);
    expect_success(
        rewrite_recording(RECORDING, ALTERED, &(struct rewriter){.edit_batch = spoil_disk_inputs}));
    expect_recovery(*state, ERROR_DIVERGED, "RIP differs at a disk input");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_seeks),
        cmocka_unit_test(test_every_step_back_from_the_end),
        cmocka_unit_test(test_every_checkpoint_leads_to_the_end),
        cmocka_unit_test(test_a_time_is_the_first_position_that_has_it),
        cmocka_unit_test(test_too_many_steps_mean_the_next_count),
        cmocka_unit_test(test_a_seek_is_silent_and_leaves_the_hooks),
        cmocka_unit_test(test_an_interrupted_seek_can_go_on),
        cmocka_unit_test(test_memory_stays_within_its_budget),
        cmocka_unit_test(test_seeking_after_truncation),
        cmocka_unit_test(test_seeking_after_divergence),
    };
    return cmocka_run_group_tests(tests, straight_run_create, straight_run_destroy);
}
