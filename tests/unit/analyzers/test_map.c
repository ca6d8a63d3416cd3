#include "analyzers/map.h"

#include <stdlib.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static void test_agrees_with_an_array(void **state)
{
    (void)state;
    enum {
        KEY_COUNT = 500
    };
    static char values[KEY_COUNT];
    void *expected[KEY_COUNT] = {0};
    struct map map = {0};
    size_t count = 0;
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        uint64_t key = rand_r(&seed) % KEY_COUNT;
        assert_ptr_equal(map_get_u64(&map, key), expected[key]);
        count -= expected[key] != NULL;
        if (rand_r(&seed) % 3 == 0) {
            assert_ptr_equal(map_take_u64(&map, key), expected[key]);
            expected[key] = NULL;
        } else {
            expected[key] = &values[key];
            map_put_u64(&map, key, expected[key]);
            count++;
        }
        assert_int_equal(map.count, count);
    }
    void **listed = map_values(&map);
    for (size_t i = 0; i < count; i++) {
        size_t key = (char *)listed[i] - values;
        assert_non_null(expected[key]);
        expected[key] = NULL;
    }
    free(listed);
    map_free(&map, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_agrees_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
