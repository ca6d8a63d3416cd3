/* From the path that a user gives to the files that are secret, and from when. */
#include "story.h"

#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static void link_to(struct story *story, const char *path, const char *target, bool is_new)
{
    story_tell(story, (struct guest_event){
                          .type = EVENT_SYMLINK, .path = path, .target = target, .is_new = is_new});
}

static void test_a_name_that_is_noticed_late_counts_from_the_start(void **state)
{
    (void)state;
    struct story story = story_begin("aP");
    story_move(&story, 'a', 'P');
    story_name(&story, 'a', "/secret", false);
    story_expect(&story, "/secret", "add a, add P<a");
}

static void test_a_name_that_is_given_counts_from_then(void **state)
{
    (void)state;
    struct story story = story_begin("aPQ");
    story_move(&story, 'a', 'P');
    story_name(&story, 'a', "/secret", true);
    story_move(&story, 'a', 'Q');
    story_name(&story, 'a', "/secret", false);
    story_expect(&story, "/secret", "add a, add Q<a");
}

static void test_every_file_that_had_the_name_is_secret(void **state)
{
    (void)state;
    struct story story = story_begin("sab");
    story_name(&story, 'b', "/s", true);
    story_expect(&story, "/s", "add s, add b");
}

static void test_paths_are_resolved_as_the_guest_would(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "//usr/./lib/../lib/key", "/../usr/lib/key", "/lib/key", "/etc/key", "/lib/../lib/key",
    };
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct story story = story_begin("ab");
        story_name(&story, 'a', "/usr/lib/key", false);
        link_to(&story, "/lib", "usr/lib", false);
        link_to(&story, "/etc/key", "/lib/key", false);
        story_expect(&story, paths[i], "add a");
    }
}

static void test_a_new_link_counts_from_then(void **state)
{
    (void)state;
    struct story story = story_begin("aPQ");
    story_move(&story, 'a', 'P');
    link_to(&story, "/secret", "a", true);
    story_move(&story, 'a', 'Q');
    story_expect(&story, "/secret", "add a, add Q<a");
}

static void test_an_absent_secret_is_explained(void **state)
{
    (void)state;
    struct story story = story_begin("a");
    link_to(&story, "/loop", "loop", false);
    story_expect(&story, "/loop", "the guest never had a regular file at or below /loop");

    story = story_begin("a");
    story_expect(&story, "/tmp/a",
                 "the guest never had a regular file at or below /tmp/a; did you mean /a?");

    story = story_begin("a");
    story_name(&story, 'a', "/vault/key", false);
    story_expect(&story, "/valut/",
                 "the guest never had a regular file at or below /valut/; did you mean /vault?");
}

static void test_links_that_multiply_are_refused(void **state)
{
    (void)state;
    struct story story = story_begin("a");
    link_to(&story, "/maze", "maze", true);
    link_to(&story, "/maze", "./maze", true);
    story_expect(&story, "/maze",
                 "/maze leads through too many symbolic links; name the file itself");
}

static void test_links_that_wander_are_refused(void **state)
{
    (void)state;
    char target[4000] = "";
    for (size_t i = 0; i < sizeof(target) - 10; i += 2) {
        memcpy(target + i, "./maze", sizeof("./maze"));
    }
    struct story story = story_begin("a");
    link_to(&story, "/maze", target, true);
    story_expect(&story, "/maze",
                 "/maze leads through too many symbolic links; name the file itself");
}

static void test_directories_and_globs(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"/vault", "add a, add b, add c"},
        {"/door/", "add a, add b, add c"},
        {"/vault/*.key", "add a, add b"},
        {"/d??r/de*", "add c"},
        {"/*/*/[k].key", "add c"},
        {"/vault/o*", "add d"},
        {"/odd[1]", "add e"},
        {"/star", "the guest never had a regular file at or below /star"},
        {"/vault/*.pem", "the guest never had a regular file that matches /vault/*.pem"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct story story = story_begin("abcde");
        story_name(&story, 'a', "/vault/a.key", false);
        story_name(&story, 'b', "/vault/.hidden.key", false);
        story_name(&story, 'c', "/vault/deep/k.key", false);
        story_name(&story, 'd', "/vaulted", false);
        story_name(&story, 'e', "/odd[1]", false);
        link_to(&story, "/door", "vault", false);
        link_to(&story, "/vault/out", "/vaulted", false);
        link_to(&story, "/star", "*", false);
        story_expect(&story, cases[i][0], cases[i][1]);
    }
}

static void test_a_target_is_the_last_file_that_had_the_name(void **state)
{
    (void)state;
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        struct story story = story_begin("zyPQ");
        story_move(&story, 'P', 'z');
        story_move(&story, 'Q', 'y');
        story.until = is_cut ? (struct position){story.event_count, 0} : POSITION_END;
        story_name(&story, 'y', "/z", true);
        story_expect_origins(&story, "/z", is_cut ? "add P>z, add z" : "add Q>y, add y");
    }
}

static void test_connections_go_by_address_port_or_both(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"connection:10.0.0.1:80", "add a"},
        {"connection:10.0.0.1", "add a"},
        {"connection::80", "add a, add c"},
        {"connection:fe80::1", "add c"},
        {"connection:[fe80::1]", "add c"},
        {"connection:10.0.0", "the guest had no connection with 10.0.0"},
    };
    static const struct object_facts sockets[] = {
        {OBJECT_SOCKET, DIRECTION_OUT, .remote = "10.0.0.1:80"},
        {OBJECT_SOCKET, DIRECTION_OUT, .remote = "10.0.0.11:8080"},
        {OBJECT_SOCKET, DIRECTION_OUT, .remote = "[fe80::1]:80"},
        {OBJECT_SOCKET, DIRECTION_IN, .remote = "10.0.0.1:80"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct story story = story_begin("");
        for (size_t j = 0; j < ARRAY_SIZE(sockets); j++) {
            story_describe(&story, (char)('a' + j), sockets[j], NULL);
        }
        story_expect_origins(&story, cases[i][0], cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_that_is_noticed_late_counts_from_the_start),
        cmocka_unit_test(test_a_name_that_is_given_counts_from_then),
        cmocka_unit_test(test_every_file_that_had_the_name_is_secret),
        cmocka_unit_test(test_paths_are_resolved_as_the_guest_would),
        cmocka_unit_test(test_a_new_link_counts_from_then),
        cmocka_unit_test(test_an_absent_secret_is_explained),
        cmocka_unit_test(test_links_that_multiply_are_refused),
        cmocka_unit_test(test_links_that_wander_are_refused),
        cmocka_unit_test(test_directories_and_globs),
        cmocka_unit_test(test_a_target_is_the_last_file_that_had_the_name),
        cmocka_unit_test(test_connections_go_by_address_port_or_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
