/* What a merge does with parts that no scout of this recording would write. */
#include "part_memory.h"
#include "straight_run.h"

#include "proto/part_file.h"
#include "replayer/handover.h"
#include "replayer/hooks.h"
#include "replayer/part_items.h"
#include "replayer/parts.h"

#include <string.h>

#define UNMAPPED_ADDRESS 0x123456789000
#define FLOOD_BLOCKS 40
#define STORES_PER_BLOCK (1 << 17)

/* A part for the recording's only segment, and the replay that goes by it. */
struct forgery {
    struct replay *replay;
    struct part_label label;
    struct part_writer *writer;
    struct buffer block;
    struct buffer file;
    struct cursor unread;
};

static void put_item(struct forgery *forgery, uint8_t kind, const void *fields, size_t size)
{
    buffer_append(&forgery->block, &kind, sizeof(kind));
    buffer_append(&forgery->block, fields, size);
}

static void put_stop(struct forgery *forgery, enum stop_kind kind, uint64_t branches)
{
    struct stop stop = {kind, .position = {branches}, .registers.rip = UNMAPPED_ADDRESS};
    put_item(forgery, ITEM_STOP, &stop, sizeof(stop));
    put_item(forgery, ITEM_LEAVE, "", 0);
}

static void begin(struct forgery *forgery, struct replay_options options)
{
    *forgery = (struct forgery){0};
    expect_success(replay_open(RECORDING, &options, &forgery->replay));
    struct reader *reader = handover_reader(forgery->replay);
    expect_success(part_label_make(reader, "test", 0, &forgery->label));
    expect_success(
        part_writer_create(reader, &forgery->label, write_part, &forgery->file, &forgery->writer));
    put_stop(forgery, STOP_PAUSE, 0);
}

static struct error *supply(void *context, uint64_t segment, struct part_reader **part)
{
    (void)segment;
    struct forgery *forgery = context;
    forgery->unread = cursor_over(forgery->file.data, forgery->file.size);
    cursor_take(&forgery->unread, sizeof(forgery->label));
    *part = part_reader_create(handover_reader(forgery->replay), &forgery->label, "the part",
                               read_part, &forgery->unread);
    return NULL;
}

static struct error *merge(struct forgery *forgery)
{
    expect_success(part_write_block(forgery->writer, &forgery->block, true));
    replay_merge_parts(forgery->replay, supply, forgery);
    return replay_run(forgery->replay, TO_THE_END);
}

static void finish(struct forgery *forgery)
{
    replay_close(forgery->replay);
    part_writer_close(forgery->writer);
    buffer_free(&forgery->block);
    buffer_free(&forgery->file);
}

/* A hook that comes again after so many branches would overflow, and fire for ever. */
static void test_a_position_that_no_recording_has(void **state)
{
    (void)state;
    struct forgery forgery;
    begin(&forgery, (struct replay_options){0});
    put_stop(&forgery, STOP_PAUSE, UINT64_MAX - 1);
    expect_error(merge(&forgery), ERROR_FAILED, "an item is malformed");
    finish(&forgery);
}

/* The false end shows whether the merge read on. */
static void test_a_flood_of_stores_leaves_the_rest_to_the_machine(void **state)
{
    (void)state;
    struct forgery forgery;
    begin(&forgery, (struct replay_options){0});
    for (unsigned block = 0; block < FLOOD_BLOCKS; block++) {
        while (forgery.block.size < STORES_PER_BLOCK * (1 + sizeof(gpa_t))) {
            put_item(&forgery, ITEM_STORE, &(gpa_t){0}, sizeof(gpa_t));
        }
        expect_success(part_write_block(forgery.writer, &forgery.block, false));
        forgery.block.size = 0;
    }
    put_stop(&forgery, STOP_END, 1);
    expect_success(merge(&forgery));
    assert_true(position_before(AFTER_DISK_WRITE, replay_position(forgery.replay)));
    finish(&forgery);
}

static void give_up(struct error *error)
{
    expect_error(error, ERROR_DIVERGED, "not as a part says");
    mock_assert(false, "give_up", __FILE__, __LINE__);
}

static void read_memory(void *replay)
{
    replay_peek(replay, 0, 0);
    fail_msg("a hook has read a machine that is not the part's");
}

static void test_a_hook_never_reads_a_machine_that_failed_to_catch_up(void **state)
{
    (void)state;
    struct forgery forgery;
    begin(&forgery, (struct replay_options){.give_up = give_up});
    put_item(&forgery, ITEM_HOOK, &(gva_t){UNMAPPED_ADDRESS}, sizeof(gva_t));
    put_stop(&forgery, STOP_HOOK, 1);
    hook_instruction(forgery.replay, UNMAPPED_ADDRESS, read_memory, forgery.replay);
    expect_assert_failure(error_free(merge(&forgery)));
    finish(&forgery);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_position_that_no_recording_has),
        cmocka_unit_test(test_a_flood_of_stores_leaves_the_rest_to_the_machine),
        cmocka_unit_test(test_a_hook_never_reads_a_machine_that_failed_to_catch_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
