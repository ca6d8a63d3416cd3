#include "analyzers/linux/layout.h"
#include "base/alloc.h"

#include <bpf/btf.h>
#include <stdlib.h>
#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define DANGLING_TYPE 9999

static struct btf *make_btf(void)
{
    struct btf *btf = btf__new_empty();
    int integer = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    int pair = btf__add_struct(btf, "pair", 8);
    btf__add_field(btf, "first", integer, 0, 0);
    btf__add_field(btf, "second", integer, 32, 0);
    int alias = btf__add_typedef(btf, "pair_t", btf__add_const(btf, pair));
    int anonymous = btf__add_union(btf, NULL, 8);
    btf__add_field(btf, "hidden", alias, 0, 0);
    btf__add_struct(btf, "outer", 24);
    btf__add_field(btf, "flag", integer, 0, 1);
    btf__add_field(btf, "named", pair, 64, 0);
    btf__add_field(btf, NULL, anonymous, 128, 0);

    int endless = btf__add_typedef(btf, "endless", (int)btf__type_cnt(btf));
    int hostile = btf__add_struct(btf, "hostile", 8);
    btf__add_field(btf, "dangling", DANGLING_TYPE, 0, 0);
    btf__add_field(btf, "circular", endless, 0, 0);
    for (int i = 0; i < 1000; i++) {
        btf__add_field(btf, NULL, hostile, 0, 0);
    }
    return btf;
}

static struct types *make_types(void)
{
    struct btf *btf = make_btf();
    uint32_t size;
    const void *data = btf__raw_data(btf, &size);
    struct types *types;
    assert_null(types_parse(data, size, &types));
    btf__free(btf);
    return types;
}

static void assert_member(const struct types *types, const char *path, uint32_t offset,
                          uint32_t size)
{
    struct member member;
    assert_true(types_find_member(types, path, &member));
    assert_int_equal(member.offset, offset);
    assert_int_equal(member.size, size);
}

static void test_finds_members_as_c_does(void **state)
{
    (void)state;
    struct types *types = make_types();
    assert_member(types, "pair.second", 4, 4);
    assert_member(types, "outer.named", 8, 8);
    assert_member(types, "outer.named.second", 12, 4);
    assert_member(types, "outer.hidden.second", 20, 4);
    types_free(types);
}

static void test_finds_nothing_else(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "absent.first",       "pair.third",       "outer.second",       "outer.flag",
        "pair.first.more",    "hostile.dangling", "hostile.dangling.a", "hostile.circular",
        "hostile.circular.a", "hostile.absent",
    };
    struct types *types = make_types();
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        assert_false(types_find_member(types, paths[i], &(struct member){0}));
    }
    types_free(types);
}

static void test_a_missing_field_is_named(void **state)
{
    (void)state;
    struct types *types = make_types();
    struct member layout[FIELD_COUNT];
    struct error *error = layout_probe(types, layout);
    assert_non_null(error);
    assert_string_equal(error->message, "its BTF does not describe task_struct.tgid");
    error_free(error);
    types_free(types);
}

static void test_damage_is_survived(void **state)
{
    (void)state;
    /* The header and the small types, and not the long list of members. */
    const size_t damaged_size = 256;
    struct btf *btf = make_btf();
    uint32_t size;
    const void *data = btf__raw_data(btf, &size);
    unsigned seed = 1;
    unsigned refusals = 0;
    for (unsigned round = 0; round < 2000; round++) {
        uint8_t *copy = alloc_copy(data, size);
        copy[rand_r(&seed) % damaged_size] = rand_r(&seed);
        struct types *types = NULL;
        struct error *error = types_parse(copy, size, &types);
        struct member member;
        refusals += error || !types_find_member(types, "outer.hidden.second", &member);
        error_free(error);
        types_free(types);
        free(copy);
    }
    assert_in_range(refusals, 200, 1800);
    btf__free(btf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_finds_members_as_c_does),
        cmocka_unit_test(test_finds_nothing_else),
        cmocka_unit_test(test_a_missing_field_is_named),
        cmocka_unit_test(test_damage_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
