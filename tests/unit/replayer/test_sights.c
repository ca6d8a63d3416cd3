/* The merge's table of pages gives what memory held where the scout looked, and nothing else. */
#include "support.h"

#include "replayer/part_items.h"
#include "replayer/sights.h"

#define PAGE_COUNT 4
#define STOP_COUNT 2000
#define DEEDS_PER_STOP 6

struct world {
    uint64_t seed;
    uint8_t memory[PAGE_COUNT * GUEST_PAGE_SIZE];
    struct sights *scout;
    struct sights *merge;
};

static struct place at(gva_t address)
{
    return (struct place){PLACE_VIRTUAL, .start = address};
}

static gva_t any_address(struct world *world)
{
    return next_random(&world->seed) % sizeof(world->memory);
}

/* Returns the size of the item that the scout sent. */
static size_t look(struct world *world, gva_t address)
{
    struct buffer items = {0};
    sights_record(world->scout, at(address), world->memory + page_start(address), &items);
    size_t size = items.size;
    if (size > 0) {
        struct cursor item = cursor_over(items.data, size);
        assert_int_equal(cursor_u8(&item), ITEM_SIGHT);
        sights_apply(world->merge, &item);
        assert_false(item.failed);
        assert_int_equal(cursor_remaining(&item), 0);
    }
    buffer_free(&items);
    return size;
}

static void expect_sight(const struct world *world, gva_t address, bool is_seen)
{
    const uint8_t *page;
    assert_int_equal(sights_find(world->merge, at(address), &page), is_seen);
    if (is_seen) {
        assert_memory_equal(page + page_offset(address), world->memory + address,
                            page_remaining(address));
    }
}

static void run_to_stop(struct world *world)
{
    for (unsigned i = 0; i < DEEDS_PER_STOP; i++) {
        world->memory[any_address(world)]++;
    }
    sights_next_stop(world->scout);
    sights_next_stop(world->merge);
}

static void test_a_page_is_known_from_the_lowest_look_at_this_stop(void **state)
{
    (void)state;
    struct world world = {1, .scout = sights_create(), .merge = sights_create()};
    for (unsigned stop = 0; stop < STOP_COUNT; stop++) {
        run_to_stop(&world);
        size_t seen_sizes[PAGE_COUNT] = {0};
        for (unsigned i = 0; i < DEEDS_PER_STOP; i++) {
            gva_t address = any_address(&world);
            size_t *seen_size = &seen_sizes[address / GUEST_PAGE_SIZE];
            bool is_seen = page_remaining(address) <= *seen_size;
            expect_sight(&world, address, is_seen);
            assert_int_equal(look(&world, address) == 0, is_seen);
            expect_sight(&world, address, true);
            *seen_size = max_u64(*seen_size, page_remaining(address));
        }
    }
    sights_destroy(world.scout);
    sights_destroy(world.merge);
}

static void test_a_part_leaves_out_changes_before_the_place(void **state)
{
    (void)state;
    struct world world = {.scout = sights_create(), .merge = sights_create()};
    world.memory[0] = 1;
    world.memory[GUEST_PAGE_SIZE - 1] = 1;
    world.memory[2 * GUEST_PAGE_SIZE - 1] = 1;
    size_t with_change_before = look(&world, GUEST_PAGE_SIZE / 2);
    assert_int_equal(with_change_before, look(&world, GUEST_PAGE_SIZE + GUEST_PAGE_SIZE / 2));
    sights_destroy(world.scout);
    sights_destroy(world.merge);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_page_is_known_from_the_lowest_look_at_this_stop),
        cmocka_unit_test(test_a_part_leaves_out_changes_before_the_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
