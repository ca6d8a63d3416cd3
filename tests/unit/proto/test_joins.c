/* Times in a recording that was resumed twice. */
#include "proto/joins.h"
#include "support.h"

struct lineage {
    Recount__Join first;
    Recount__Join second;
    Recount__Join *joins[2];
    Recount__Start start;
};

/* It ran from 1000 to 1100, from 5000 to 5050, and from `last_resumed` on. */
static const Recount__Start *describe(struct lineage *lineage, uint64_t last_resumed)
{
    *lineage = (struct lineage){
        .first = {.branches = 70, .steps = 2, .elapsed = 100, .time = 5000},
        .second = {.branches = 90, .elapsed = 150, .time = last_resumed},
        .joins = {&lineage->first, &lineage->second},
        .start = {.time = 1000, .n_joins = 2, .joins = lineage->joins},
    };
    return &lineage->start;
}

static void test_wall_time_jumps_just_after_a_join(void **state)
{
    (void)state;
    struct lineage lineage;
    const Recount__Start *start = describe(&lineage, 9000);
    assert_int_equal(joins_wall_time(start, (struct position){0, 0}, 0), 1000);
    assert_int_equal(joins_wall_time(start, (struct position){70, 2}, 100), 1100);
    assert_int_equal(joins_wall_time(start, (struct position){70, 3}, 100), 5000);
    assert_int_equal(joins_wall_time(start, (struct position){90, 0}, 150), 5050);
    /* A guest that was resumed while halted. */
    assert_int_equal(joins_wall_time(start, (struct position){90, 0}, 157), 9007);
}

static void test_wall_time_leads_back_to_its_moment(void **state)
{
    (void)state;
    struct lineage lineage;
    const Recount__Start *start = describe(&lineage, 9000);
    static const uint64_t cases[][2] = {
        {0, 0},      {1040, 40},  {1100, 100}, {3000, 100}, {5000, 100},
        {5001, 101}, {5050, 150}, {8999, 150}, {9007, 157}, {UINT64_MAX, UINT64_MAX - 8850},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(joins_elapsed(start, cases[i][0]), cases[i][1]);
    }
}

static void test_host_whose_clock_is_behind(void **state)
{
    (void)state;
    struct lineage lineage;
    const Recount__Start *start = describe(&lineage, 20);
    assert_int_equal(joins_wall_time(start, (struct position){95, 0}, 160), 30);
    assert_int_equal(joins_elapsed(start, 5010), 110);
    assert_int_equal(joins_elapsed(start, 6020), 6150);
    assert_int_equal(joins_elapsed(start, UINT64_MAX), UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_wall_time_jumps_just_after_a_join),
        cmocka_unit_test(test_wall_time_leads_back_to_its_moment),
        cmocka_unit_test(test_host_whose_clock_is_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
