/* The log of a simulated guest that only computes, against a budget of 0.1 GB a day. */
#include "support.h"

#include "proto/batch.h"
#include "recorder/timekeeper.h"

#include <sys/stat.h>
#include <unistd.h>

#define MILLISECOND (NS_PER_SECOND / 1000)
#define TICK (4 * MILLISECOND)
#define MARK_INTERVAL (600 * MILLISECOND)
#define SECONDS 60
#define BUDGET (SECONDS * UINT64_C(100000000) / 86400)
#define BRANCHES_TO_READING 34 /* in Linux's handler of a tick */
#define PATH "growth.rec"

struct host {
    uint64_t branches_per_microsecond;
    unsigned stall_percent; /* of ticks, during which the host runs something else */
    unsigned longest_stall; /* in milliseconds */
};

struct simulation {
    struct host host;
    struct timekeeper keeper;
    struct batch batch;
    uint64_t seed;
    uint64_t branches;
    uint64_t time;
};

/* The speed varies by a quarter, and no two inputs' checks are alike. */
static void run_to_next_tick(struct simulation *guest)
{
    uint64_t known_time = guest->keeper.clock.floor;
    uint64_t deadline = known_time - known_time % TICK + TICK;
    uint64_t work = deadline - min_u64(deadline, guest->time);
    guest->time += work + next_random(&guest->seed) % (MILLISECOND / 10);
    if (next_random(&guest->seed) % 100 < guest->host.stall_percent) {
        guest->time += next_random(&guest->seed) % (guest->host.longest_stall * MILLISECOND);
    }
    work -= work * (next_random(&guest->seed) % 25) / 100;
    guest->branches += work * guest->host.branches_per_microsecond / 1000;
    guest->branches = align_up(guest->branches + 1, SLICE_BRANCHES);

    struct event tick = {EVENT_TIMER, .branches = guest->branches};
    fill_random(&guest->seed, &tick.check, sizeof(tick.check));
    batch_add(&guest->batch, tick, NULL);
    timekeeper_fire_timer(&guest->keeper, guest->branches, deadline);

    guest->branches += BRANCHES_TO_READING;
    struct event reading = {EVENT_CLOCK, .branches = guest->branches};
    if (timekeeper_correct(&guest->keeper, guest->branches, guest->time, &reading.correction)) {
        batch_add(&guest->batch, reading, NULL);
    }
    guest_clock_read(&guest->keeper.clock, guest->branches);
}

static void write_batch(struct simulation *guest, struct chunk_writer *writer)
{
    struct mark *mark = &guest->batch.mark;
    *mark = (struct mark){.position = {guest->branches, 0}, .elapsed = guest->time};
    fill_random(&guest->seed, &mark->check, sizeof(mark->check));
    mark->check.memory_slice %= checks_slice_count(2 * GIB);
    expect_success(batch_write(&guest->batch, writer));
    batch_free(&guest->batch);
    guest->batch.origin = guest->branches;
}

static uint64_t log_size(struct host host)
{
    struct chunk_writer *writer;
    unlink(PATH);
    expect_success(chunk_writer_create(PATH, &writer));
    /* A day in, so that counts and times have their full lengths. */
    uint64_t start = 86400 * NS_PER_SECOND;
    struct simulation guest = {.host = host, .seed = 1, .branches = BIT(46), .time = start};
    guest.batch.origin = guest.branches;
    guest_clock_reach(&guest.keeper.clock, guest.branches, start);
    while (guest.time < start + SECONDS * NS_PER_SECOND) {
        for (uint64_t end = guest.time + MARK_INTERVAL; guest.time < end;) {
            run_to_next_tick(&guest);
        }
        write_batch(&guest, writer);
    }
    chunk_writer_close(writer);
    struct stat status;
    assert_int_equal(stat(PATH, &status), 0);
    return status.st_size;
}

static void test_log_keeps_to_its_budget(void **state)
{
    (void)state;
    static const struct host hosts[] = {
        {200, 0, 0},   {1000, 0, 0},   {3000, 0, 0},   {200, 30, 4},
        {1000, 30, 4}, {1000, 50, 12}, {1000, 50, 30},
    };
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        assert_in_range(log_size(hosts[i]), BUDGET / 2, BUDGET);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_log_keeps_to_its_budget)};
    return cmocka_run_group_tests(tests, enter_scratch_directory, leave_scratch_directory);
}
