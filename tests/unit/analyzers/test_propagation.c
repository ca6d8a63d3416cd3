#include "story.h"

#include <stdio.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static void tell(struct story *story, enum event_type type, char object, char source)
{
    story_tell(story, (struct guest_event){.type = type,
                                           .object = object,
                                           .source = source,
                                           .facts = &(struct object_facts){.kind = OBJECT_FILE}});
}

static void test_objects_and_edges_are_reported_once(void **state)
{
    (void)state;
    struct story story = story_begin("sabPQ");
    for (int i = 0; i < 2; i++) {
        story_move(&story, 's', 'P');
        story_move(&story, 'P', 'a');
        story_move(&story, 'a', 'P');
        story_move(&story, 'Q', 'b');
    }
    story_expect(&story, "/s", "add s, add P<s, add a<P, flow P<a");
}

static void test_what_was_written_before_the_read_is_clean(void **state)
{
    (void)state;
    struct story story = story_begin("saP");
    story_move(&story, 'P', 'a');
    story_move(&story, 's', 'P');
    story_expect(&story, "/s", "add s, add P<s");
}

static void test_a_cancelled_transfer_moves_nothing(void **state)
{
    (void)state;
    struct story story = story_begin("saP");
    story_end_flow(&story, EVENT_CANCEL, story_open(&story, EVENT_TRANSFER, 's', 'P'));
    story_move(&story, 'P', 'a');
    story_expect(&story, "/s", "add s");
}

static void test_a_reader_that_was_already_blocked_is_caught(void **state)
{
    (void)state;
    struct story story = story_begin("spRW");
    flow_id read = story_open(&story, EVENT_TRANSFER, 'p', 'R');
    story_move(&story, 's', 'W');
    story_move(&story, 'W', 'p');
    story_end_flow(&story, EVENT_COMPLETE, read);
    story_expect(&story, "/s", "add s, add W<s, add p<W, add R<p");
}

static void test_data_arrives_through_transfers_that_are_still_open(void **state)
{
    (void)state;
    struct story story = story_begin("spRW");
    flow_id read = story_open(&story, EVENT_TRANSFER, 's', 'W');
    flow_id write = story_open(&story, EVENT_TRANSFER, 'W', 'p');
    story_move(&story, 'p', 'R');
    tell(&story, EVENT_DESTROY, 'R', 0);
    story_end_flow(&story, EVENT_COMPLETE, read);
    story_end_flow(&story, EVENT_COMPLETE, write);
    story_expect(&story, "/s", "add s, add W<s, add p<W, add R<p, remove R");
}

static void test_connections_are_transitive_and_one_way(void **state)
{
    (void)state;
    struct story story = story_begin("sabPQ");
    story_open(&story, EVENT_CONNECT, 'a', 'Q');
    story_open(&story, EVENT_CONNECT, 'P', 'a');
    story_open(&story, EVENT_CONNECT, 'b', 'P');
    story_move(&story, 's', 'P');
    story_expect(&story, "/s", "add s, add P<s, add a<P, add Q<a");
}

static void test_a_closed_connection_carries_nothing_more(void **state)
{
    (void)state;
    struct story story = story_begin("saP");
    story_end_flow(&story, EVENT_COMPLETE, story_open(&story, EVENT_CONNECT, 'P', 'a'));
    story_move(&story, 's', 'P');
    story_expect(&story, "/s", "add s, add P<s");
}

static void test_circles_end(void **state)
{
    (void)state;
    struct story story = story_begin("saPQ");
    story_open(&story, EVENT_CONNECT, 'P', 'Q');
    story_open(&story, EVENT_CONNECT, 'Q', 'P');
    story_move(&story, 'P', 'a');
    story_move(&story, 's', 'Q');
    story_expect(&story, "/s", "add s, add Q<s, add P<Q");
}

static void test_at_the_end_open_writes_count_and_open_reads_do_not(void **state)
{
    (void)state;
    struct story story = story_begin("saPQ");
    story_move(&story, 's', 'P');
    story_open(&story, EVENT_TRANSFER, 'P', 'a');
    story_open(&story, EVENT_TRANSFER, 's', 'Q');
    story_expect(&story, "/s", "add s, add P<s, add a<P");
}

static void test_a_deleted_file_can_still_be_read(void **state)
{
    (void)state;
    struct story story = story_begin("saP");
    tell(&story, EVENT_RENAME, 'a', 0);
    tell(&story, EVENT_DESTROY, 'a', 0);
    tell(&story, EVENT_RENAME, 's', 0);
    tell(&story, EVENT_UNLINK, 's', 0);
    story_move(&story, 's', 'P');
    tell(&story, EVENT_DESTROY, 's', 0);
    story_expect(&story, "/s", "add s, rename s, remove s, add P<s");
}

static void test_a_gap_needs_classified_data_or_no_subject(void **state)
{
    (void)state;
    struct story story = story_begin("saPQ");
    tell(&story, EVENT_GAP, 'P', 'P');
    tell(&story, EVENT_GAP, 'Q', 'a');
    story_move(&story, 's', 'P');
    for (int i = 0; i < 2; i++) {
        tell(&story, EVENT_GAP, 'P', 'P');
        tell(&story, EVENT_GAP, 'Q', 's');
        tell(&story, EVENT_GAP, 'Q', NO_OBJECT);
    }
    story_expect(&story, "/s", "add s, add P<s, gap P, gap s, gap *");
}

static void test_a_long_stream_loses_nothing(void **state)
{
    (void)state;
    struct story story = story_begin("sabPQ");
    const char chain[] = "sPaQ";
    for (int link = 0; chain[link + 1]; link++) {
        for (int i = 0; i < 5000; i++) {
            story_move(&story, 'b', 'Q');
        }
        story_move(&story, chain[link], chain[link + 1]);
    }
    story_expect(&story, "/s", "add s, add P<s, add a<P, add Q<a");
}

static void test_an_open_transfer_that_fails_later_carries_nothing(void **state)
{
    (void)state;
    struct story story = story_begin("saP");
    flow_id read = story_open(&story, EVENT_TRANSFER, 's', 'P');
    story_move(&story, 'P', 'a');
    story_end_flow(&story, EVENT_CANCEL, read);
    story_expect(&story, "/s", "add s");
}

static void test_labels_travel_apart(void **state)
{
    (void)state;
    struct story story = story_begin("stabP");
    story_move(&story, 's', 'P');
    story_move(&story, 'P', 'a');
    story_move(&story, 'P', 'b');
    story_move(&story, 't', 'P');
    story_move(&story, 'P', 'b');
    story_expect(&story, "S=/s T=/t",
                 "add s S, add t T, add P<s S, add a<P S, add b<P S, flow P<t T, flow b<P S T");
}

static void test_what_arrived_after_the_write_is_no_origin(void **state)
{
    (void)state;
    struct story story = story_begin("abzPQ");
    story_move(&story, 'a', 'P');
    tell(&story, EVENT_GAP, 'P', NO_OBJECT);
    tell(&story, EVENT_GAP, 'Q', 'Q');
    story_move(&story, 'P', 'z');
    story_move(&story, 'b', 'P');
    tell(&story, EVENT_GAP, 'P', 'b');
    tell(&story, EVENT_DESTROY, 'P', 0);
    story_expect_origins(&story, "/z", "add a>P, gap P, add P>z, add z, remove P");
}

static void run_program(struct story *story, char process, const char *command)
{
    struct object_facts facts = {.kind = OBJECT_PROCESS, .process.pid = process};
    snprintf(facts.process.command, sizeof(facts.process.command), "%s", command);
    story_describe(story, process, facts, NULL);
}

static void test_a_program_is_declassified_only_while_it_runs(void **state)
{
    (void)state;
    struct story story = story_begin("sabcP");
    story.declassifier = "process:a-rather-long-name";
    story_move(&story, 's', 'P');
    story_move(&story, 'P', 'a');
    run_program(&story, 'P', "a-rather-long-n");
    story_move(&story, 'P', 'b');
    run_program(&story, 'P', "sh");
    story_move(&story, 'P', 'c');
    story_expect(&story, "/s", "add s, add P<s, add a<P, declassify P, add c<P");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_objects_and_edges_are_reported_once),
        cmocka_unit_test(test_what_was_written_before_the_read_is_clean),
        cmocka_unit_test(test_a_cancelled_transfer_moves_nothing),
        cmocka_unit_test(test_a_reader_that_was_already_blocked_is_caught),
        cmocka_unit_test(test_data_arrives_through_transfers_that_are_still_open),
        cmocka_unit_test(test_connections_are_transitive_and_one_way),
        cmocka_unit_test(test_a_closed_connection_carries_nothing_more),
        cmocka_unit_test(test_circles_end),
        cmocka_unit_test(test_at_the_end_open_writes_count_and_open_reads_do_not),
        cmocka_unit_test(test_a_deleted_file_can_still_be_read),
        cmocka_unit_test(test_a_gap_needs_classified_data_or_no_subject),
        cmocka_unit_test(test_a_long_stream_loses_nothing),
        cmocka_unit_test(test_an_open_transfer_that_fails_later_carries_nothing),
        cmocka_unit_test(test_labels_travel_apart),
        cmocka_unit_test(test_what_arrived_after_the_write_is_no_origin),
        cmocka_unit_test(test_a_program_is_declassified_only_while_it_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
