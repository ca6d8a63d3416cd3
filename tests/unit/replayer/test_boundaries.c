/* Cuts and segments, against the straight run. */
#include "splice.h"

#include "replayer/cut.h"
#include "replayer/state.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* In the first instructions, in a spin, among the interrupts, and after the disk was written. */
static const struct position boundaries[] = {{2, 1}, {700021, 0}, {3835356, 0}, {3836300, 1}};
#define SEGMENT_COUNT ARRAY_SIZE(boundaries)

static const char *const part_names[SEGMENT_COUNT] = {"1.rec", "2.rec", "3.rec", "4.rec"};

static void splice_parts(const char *path, enum lie lie)
{
    splice_join(path, part_names, SEGMENT_COUNT, lie);
}

static int make_recordings(void **state)
{
    int status = straight_run_create(state);
    for (size_t i = 0; i < SEGMENT_COUNT; i++) {
        struct replay_target until =
            i + 1 < SEGMENT_COUNT ? target_at(boundaries[i + 1]) : TO_THE_END;
        expect_success(splice_cut(RECORDING, target_at(boundaries[i]), until, part_names[i]));
    }
    splice_parts("whole.rec", NO_LIE);
    return status;
}

static struct replay *open_uncached(const char *path, struct buffer *console)
{
    return open_seekable(path, (struct checkpoint_options){.no_cache = true}, console);
}

static void test_cuts_together_print_what_the_whole_does(void **state)
{
    const struct straight_run *run = *state;
    struct buffer console = {0};
    for (size_t i = 0; i < SEGMENT_COUNT; i++) {
        struct replay *replay = open_uncached(part_names[i], &console);
        expect_completion(replay);
        replay_close(replay);
    }
    assert_int_equal(console.size, run->console.size);
    assert_memory_equal(console.data, run->console.data, console.size);
    buffer_free(&console);
}

/* The cut begins before the request was made, and ends before it is answered. */
static void test_cut_while_a_disk_request_is_outstanding(void **state)
{
    const struct straight_run *run = *state;
    struct replay *source = open_uncached(RECORDING, NULL);
    const struct moment *moment = moment_from(run, boundaries[2]);
    do {
        expect_success(replay_run(source, target_at((++moment)->position)));
    } while (!replay_disks_are_busy(&source->disks));
    replay_close(source);

    expect_success(splice_cut(RECORDING, target_at(moment->position), target_at(moment->position),
                              "busy.rec"));
    struct replay *replay = open_uncached("busy.rec", NULL);
    expect_moment(replay, moment - 1);
    expect_completion(replay);
    assert_true(position_equal(replay_position(replay), moment->position));
    assert_int_equal(replay->recording->end->n_unanswered_requests, 1);
    replay_close(replay);
}

static void test_an_empty_cut_is_refused(void **state)
{
    (void)state;
    struct replay_target middle = target_at(boundaries[1]);
    expect_error(splice_cut(RECORDING, middle, middle, "empty.rec"), ERROR_FAILED, "nothing lies");
    expect_error(splice_cut(RECORDING, TO_THE_END, TO_THE_END, "empty.rec"), ERROR_FAILED,
                 "has ended");
}

static void test_seeks_among_segments(void **state)
{
    struct straight_run kept = *(const struct straight_run *)*state;
    size_t dropped = moment_from(&kept, boundaries[0]) - kept.moments;
    kept.moments += dropped;
    kept.count -= dropped;
    struct checkpoint_options options = {.cache_directory = "cache", .branch_interval = 150000};
    for (unsigned visit = 0; visit < 2; visit++) {
        struct replay *replay = open_seekable("whole.rec", options, NULL);
        expect_random_seeks(&kept, replay, visit + 1, 40);
        expect_completion(replay);
        assert_true(replay_summarize_checkpoints(replay).cached_count > 10);
        replay_close(replay);
    }
}

static void test_a_time_leads_where_it_does_without_segments(void **state)
{
    const struct straight_run *run = *state;
    struct replay *whole = open_uncached("whole.rec", NULL);
    struct replay *source = open_uncached(RECORDING, NULL);
    for (size_t i = 1; i < SEGMENT_COUNT; i++) {
        uint64_t elapsed = moment_from(run, boundaries[i])->elapsed;
        for (uint64_t time = elapsed - 1; time <= elapsed + 1; time++) {
            struct replay_target target = {TARGET_ELAPSED, .nanoseconds = time};
            expect_success(replay_seek(whole, target));
            expect_success(replay_seek(source, target));
            assert_int_equal(replay_position(whole).branches, replay_position(source).branches);
            assert_int_equal(replay_position(whole).steps, replay_position(source).steps);
        }
    }
    replay_close(whole);
    replay_close(source);
}

static void test_stepping_back_crosses_a_boundary_and_stops_at_the_start(void **state)
{
    const struct straight_run *run = *state;
    struct replay *replay = open_uncached("whole.rec", NULL);
    expect_success(replay_seek(replay, target_at(boundaries[3])));
    expect_success(replay_step_back(replay));
    expect_moment(replay, moment_from(run, boundaries[3]) - 1);

    expect_success(replay_seek(replay, (struct replay_target){.kind = TARGET_START}));
    expect_success(replay_step_back(replay));
    expect_moment(replay, moment_from(run, boundaries[0]));
    expect_error(replay_seek(replay, target_at((struct position){1, 0})), ERROR_FAILED, "cut away");
    expect_error(replay_enter_segment(replay, 0), ERROR_FAILED, "no segment 0");
    replay_close(replay);
}

static void test_one_segment_ends_where_the_next_begins(void **state)
{
    struct replay *replay = open_uncached("whole.rec", NULL);
    for (size_t number = SEGMENT_COUNT - 1; number > 0; number--) {
        expect_success(replay_enter_segment(replay, number));
        expect_success(replay_run_segment(replay));
        expect_moment(replay, moment_from(*state, boundaries[number]));
    }
    replay_close(replay);
}

static const char *const places[] = {
    [LIE_IN_MACHINE] = "segment 3 differs in the CPU or a device",
    [LIE_IN_CLOCK] = "segment 3 differs in its position or its time",
    [LIE_IN_CHECKS] = "segment 3 differs in the running digests",
    [LIE_IN_MEMORY] = "segment 3 differs in memory",
    [LIE_IN_DISK] = "segment 3 differs in a disk",
};

static void test_an_edited_checkpoint_is_a_divergence(void **state)
{
    for (enum lie lie = LIE_IN_MACHINE; lie <= LIE_IN_DISK; lie++) {
        splice_parts("forged.rec", lie);
        struct replay *replay = open_uncached("forged.rec", NULL);
        expect_error(replay_run(replay, TO_THE_END), ERROR_DIVERGED, places[lie]);

        /* What comes before it is still there, and a seek to a later segment never meets it. */
        const struct moment *earlier = moment_from(*state, boundaries[1]);
        expect_success(replay_seek(replay, target_at(earlier->position)));
        expect_moment(replay, earlier);
        expect_success(replay_seek(replay, TO_THE_END));
        replay_close(replay);
    }
}

static void give_up(struct error *error)
{
    fail_msg("%s", error->message);
}

/* A file that passes for a store, so that memory is paged. */
static struct replay *open_paged(const char *path, struct checkpoint_options options)
{
    struct source *source;
    struct replay *replay;
    expect_success(source_open_file(path, &source));
    source->is_remote = true;
    expect_success(
        replay_open_source(source, &(struct replay_options){.give_up = give_up}, &replay));
    expect_success(replay_enable_checkpoints(replay, &options));
    return replay;
}

static bool lacks_memory(const struct replay *replay)
{
    return ram_ledger_lacks(&replay->ram, 0, machine_ram(replay->machine)->size);
}

/* The second visit restores checkpoints over memory that it has not fetched. */
static void test_seeks_in_paged_memory(void **state)
{
    struct straight_run kept = *(const struct straight_run *)*state;
    size_t dropped = moment_from(&kept, boundaries[0]) - kept.moments;
    kept.moments += dropped;
    kept.count -= dropped;
    struct checkpoint_options options = {.cache_directory = "paged", .branch_interval = 150000};
    for (unsigned visit = 0; visit < 2; visit++) {
        struct replay *replay = open_paged("whole.rec", options);
        assert_true(lacks_memory(replay));
        expect_random_seeks(&kept, replay, visit + 3, 15);
        expect_completion(replay);
        replay_close(replay);
    }
}

static void test_paging_keeps_the_checks_at_boundaries(void **state)
{
    (void)state;
    splice_parts("forged.rec", LIE_IN_MEMORY);
    struct replay *replay = open_paged("forged.rec", (struct checkpoint_options){.no_cache = true});
    expect_error(replay_run(replay, TO_THE_END), ERROR_DIVERGED, places[LIE_IN_MEMORY]);
    replay_close(replay);
}

/* Only the final digest can tell that the last checkpoint is wrong where no guest looks. */
static void test_memory_that_nothing_touches_is_checked_on_request(void **state)
{
    (void)state;
    splice_parts("forged.rec", LIE_IN_LAST_MEMORY);
    for (unsigned checks_all = 0; checks_all < 2; checks_all++) {
        struct replay *replay =
            open_paged("forged.rec", (struct checkpoint_options){.no_cache = true});
        expect_success(replay_enter_segment(replay, SEGMENT_COUNT));
        if (checks_all) {
            replay_check_all_memory(replay);
            expect_error(replay_run(replay, TO_THE_END), ERROR_DIVERGED, "memory");
        } else {
            expect_completion(replay);
            assert_true(lacks_memory(replay));
        }
        replay_close(replay);
    }
}

/* A recorder that is in the middle of storing segment 3, until a follower waits for it. */
struct slow_recorder {
    struct buffer whole;
    size_t written;
    int fd;
    bool dies;
};

static struct error *carry_on(void *context)
{
    struct slow_recorder *recorder = context;
    size_t rest = recorder->dies ? 0 : recorder->whole.size - recorder->written;
    assert_int_equal(write(recorder->fd, recorder->whole.data + recorder->written, rest), rest);
    assert_int_equal(close(recorder->fd), 0);
    return NULL;
}

/* Gives the segment that the follower is based on in the end, and how far it came. */
static struct error *follow(enum lie lie, bool dies, uint64_t *base, struct position *position)
{
    splice_parts("source.rec", lie);
    struct reader *reader;
    struct segment segment;
    expect_success(reader_open("source.rec", &reader));
    expect_success(reader_segment(reader, 3, &segment));
    reader_close(reader);
    struct slow_recorder recorder = {load_file("source.rec"), segment.self.offset, .dies = dies};
    save_file("growing.rec", recorder.whole.data, recorder.written);
    recorder.fd = open("growing.rec", O_WRONLY | O_APPEND);
    assert_int_equal(flock(recorder.fd, LOCK_EX), 0);

    struct replay *replay;
    expect_success(replay_open("growing.rec", &(struct replay_options){0}, &replay));
    replay_follow(replay, carry_on, &recorder);
    struct error *error = replay_run(replay, TO_THE_END);
    *base = replay->recording->segment.number;
    *position = replay_position(replay);
    replay_close(replay);
    buffer_free(&recorder.whole);
    return error;
}

static void test_a_follower_compares_a_checkpoint_that_it_meets_unfinished(void **state)
{
    (void)state;
    uint64_t base;
    struct position position;
    expect_success(follow(NO_LIE, false, &base, &position));
    assert_int_equal(base, SEGMENT_COUNT);
    for (enum lie lie = LIE_IN_MEMORY; lie <= LIE_IN_DISK; lie++) {
        expect_error(follow(lie, false, &base, &position), ERROR_DIVERGED, places[lie]);
    }
    expect_error(follow(NO_LIE, true, &base, &position), ERROR_TRUNCATED, "3 is unfinished");
    assert_int_equal(base, 2);
    assert_true(position_before(boundaries[2], position));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cuts_together_print_what_the_whole_does),
        cmocka_unit_test(test_cut_while_a_disk_request_is_outstanding),
        cmocka_unit_test(test_an_empty_cut_is_refused),
        cmocka_unit_test(test_seeks_among_segments),
        cmocka_unit_test(test_a_time_leads_where_it_does_without_segments),
        cmocka_unit_test(test_stepping_back_crosses_a_boundary_and_stops_at_the_start),
        cmocka_unit_test(test_one_segment_ends_where_the_next_begins),
        cmocka_unit_test(test_an_edited_checkpoint_is_a_divergence),
        cmocka_unit_test(test_seeks_in_paged_memory),
        cmocka_unit_test(test_paging_keeps_the_checks_at_boundaries),
        cmocka_unit_test(test_memory_that_nothing_touches_is_checked_on_request),
        cmocka_unit_test(test_a_follower_compares_a_checkpoint_that_it_meets_unfinished),
    };
    return cmocka_run_group_tests(tests, make_recordings, straight_run_destroy);
}
