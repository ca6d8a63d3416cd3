/* Records guest.S once, then replays it to targets, under hooks, and from forged copies. */
#include "guest.h"
#include "record_guest.h"
#include "rewrite.h"
#include "support.h"

#include "replayer/hooks.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KERNEL "kernel"
#define DISK "disk"
#define RECORDING "guest.rec"
#define CONSOLE "console"
#define FORGED "forged.rec"

#define TO_THE_END ((struct replay_target){.kind = TARGET_END})
#define ROUND_ADDRESS (GUEST_LOAD_ADDRESS + (guest_round - guest_start))

extern const uint8_t guest_start[], guest_round[], guest_end[];

static void save_kernel(void)
{
    size_t size = (uintptr_t)guest_end - (uintptr_t)guest_start;
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_EXEC,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_entry = GUEST_LOAD_ADDRESS,
        .e_phoff = sizeof(header),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1,
    };
    Elf64_Phdr segment = {
        .p_type = PT_LOAD,
        .p_offset = sizeof(header) + sizeof(segment),
        .p_paddr = GUEST_LOAD_ADDRESS,
        .p_filesz = size,
        .p_memsz = size,
    };
    struct buffer file = {0};
    buffer_append(&file, &header, sizeof(header));
    buffer_append(&file, &segment, sizeof(segment));
    buffer_append(&file, guest_start, size);
    save_file(KERNEL, file.data, file.size);
    buffer_free(&file);
}

static int create_recording(void **state)
{
    int status = enter_scratch_directory(state);
    save_kernel();
    save_file(DISK, (uint8_t[512]){1}, 512);
    return status || !record_guest(KERNEL, DISK, RECORDING, CONSOLE);
}

static struct replay *open_replay(const char *path)
{
    struct replay *replay;
    expect_success(replay_open(path, &(struct replay_options){0}, &replay));
    return replay;
}

static uint64_t counter(const struct replay *replay)
{
    uint64_t value;
    assert_true(replay_read_physical(replay, GUEST_COUNTER, &value, sizeof(value)));
    return value;
}

static void collect_console(void *context, const uint8_t *bytes, size_t size)
{
    buffer_append(context, bytes, size);
}

static void test_complete_replay(void **state)
{
    (void)state;
    struct buffer console = {0};
    struct replay *replay;
    struct replay_options options = {.write_console = collect_console, .context = &console};
    expect_success(replay_open(RECORDING, &options, &replay));
    expect_success(replay_run(replay, TO_THE_END));
    assert_true(replay_is_complete(replay));
    assert_int_equal(counter(replay), 2 * GUEST_ROUNDS);
    assert_true(replay_elapsed(replay) >= 2 * GUEST_WAIT_NS);
    expect_success(replay_run(replay, TO_THE_END));

    struct buffer live = load_file(CONSOLE);
    assert_int_equal(live.size, 2);
    assert_int_equal(console.size, live.size);
    assert_memory_equal(console.data, live.data, live.size);

    struct guest_registers registers;
    uint8_t bytes[2 * GUEST_PAGE_SIZE];
    replay_get_registers(replay, &registers);
    assert_true(
        replay_read_virtual(replay, registers.cr3, GUEST_LOAD_ADDRESS - 1, bytes, sizeof(bytes)));
    assert_memory_equal(bytes + 1, guest_start, guest_end - guest_start);
    assert_false(replay_read_virtual(replay, registers.cr3, 32 * MIB - 1, bytes, 2));
    buffer_free(&live);
    buffer_free(&console);
    replay_close(replay);
}

static void run_to(struct replay *replay, uint64_t branches, uint64_t steps)
{
    struct replay_target target = {TARGET_POSITION, .position = {branches, steps}};
    expect_success(replay_run(replay, target));
    assert_true(position_equal(replay_position(replay), target.position));
}

static void test_targets(void **state)
{
    (void)state;
    struct replay *replay = open_replay(RECORDING);
    uint64_t start = replay_time(replay);
    expect_error(replay_run(replay, (struct replay_target){TARGET_UNIX_TIME, .nanoseconds = 1}),
                 ERROR_FAILED, "before the recording's start");
    /* A round is one branch, and its second instruction counts. */
    run_to(replay, 1000, 1);
    assert_int_equal(counter(replay), 1000);
    run_to(replay, 1000, 2);
    assert_int_equal(counter(replay), 1001);

    /* Just after the first reading of the clock, the next time that the guest knows is its timer's.
     */
    run_to(replay, GUEST_ROUNDS + 1, 0);
    uint64_t halfway = replay_elapsed(replay) + GUEST_WAIT_NS / 2;
    expect_success(replay_run(
        replay, (struct replay_target){TARGET_UNIX_TIME, .nanoseconds = start + halfway}));
    assert_true(replay_elapsed(replay) >= halfway);
    assert_int_equal(counter(replay), GUEST_ROUNDS);
    assert_false(replay_is_complete(replay));

    expect_success(
        replay_run(replay, (struct replay_target){TARGET_ELAPSED, .nanoseconds = BIT(60)}));
    assert_true(replay_is_complete(replay));
    replay_close(replay);
}

struct observer {
    struct replay *replay;
    struct hook *hook;
    uint64_t calls;
};

static void before_round(void *context)
{
    struct observer *observer = context;
    assert_int_equal(counter(observer->replay), observer->calls++);
}

static void after_write(void *context, gva_t address, uint64_t size, enum access access)
{
    struct observer *observer = context;
    assert_int_equal(address, GUEST_COUNTER);
    assert_int_equal(size, sizeof(uint64_t));
    assert_true(access & ACCESS_WRITE);
    assert_int_equal(counter(observer->replay), ++observer->calls);
}

static void after_reboot(void *context)
{
    struct observer *observer = context;
    struct guest_registers registers;
    replay_get_registers(observer->replay, &registers);
    assert_int_equal(registers.rip, GUEST_LOAD_ADDRESS);
    observer->calls++;
}

static void remove_self(void *context)
{
    struct observer *observer = context;
    observer->calls++;
    hook_remove(observer->replay, observer->hook);
}

static void test_hooks_fire_once_each_time_and_change_nothing(void **state)
{
    (void)state;
    struct replay *replay = open_replay(RECORDING);
    struct observer once = {.replay = replay};
    struct observer rounds = once;
    struct observer writes = once;
    struct observer reboots = once;
    once.hook = hook_instruction(replay, ROUND_ADDRESS, remove_self, &once);
    hook_instruction(replay, ROUND_ADDRESS, before_round, &rounds);
    hook_memory(replay, GUEST_COUNTER + 7, 1, ACCESS_WRITE, after_write, &writes);
    hook_reboot(replay, after_reboot, &reboots);
    expect_success(replay_run(replay, TO_THE_END));
    assert_true(replay_is_complete(replay));
    assert_int_equal(once.calls, 1);
    assert_int_equal(rounds.calls, 2 * GUEST_ROUNDS);
    assert_int_equal(writes.calls, 2 * GUEST_ROUNDS);
    assert_int_equal(reboots.calls, 1);
    replay_close(replay);
}

static void stop_quietly(void *context)
{
    replay_stop(context, NULL);
}

static void stop_with_error(void *context)
{
    replay_stop(context, error_new(ERROR_FAILED, "an analyzer gave up"));
}

static void test_a_hook_stops_the_run_and_it_goes_on(void **state)
{
    (void)state;
    struct replay *replay = open_replay(RECORDING);
    hook_branch_count(replay, 300, stop_with_error, replay);
    hook_remove(replay, hook_branch_count(replay, 100, stop_with_error, replay));
    hook_branch_count(replay, 200, stop_quietly, replay);
    expect_success(replay_run(replay, TO_THE_END));
    assert_int_equal(counter(replay), 200);
    expect_error(replay_run(replay, TO_THE_END), ERROR_FAILED, "gave up");
    assert_int_equal(counter(replay), 300);
    expect_success(replay_run(replay, TO_THE_END));
    assert_true(replay_is_complete(replay));
    replay_close(replay);
}

static void expect_forgery(struct rewriter rewriter, enum error_kind kind, const char *text)
{
    unlink(FORGED);
    expect_success(rewrite_recording(RECORDING, FORGED, &rewriter));
    struct replay *replay = NULL;
    struct error *error = replay_open(FORGED, &(struct replay_options){0}, &replay);
    if (!error) {
        /* The second run must repeat the verdict. */
        expect_error(replay_run(replay, TO_THE_END), kind, text);
        error = replay_run(replay, TO_THE_END);
        assert_false(replay_is_complete(replay));
    }
    expect_error(error, kind, text);
    replay_close(replay);
}

/* Changes one event of `kind`. */
struct event_lie {
    enum event_kind kind;
    unsigned skip; /* this many of that kind first */
    enum event_kind new_kind;
    uint32_t new_size;
    uint8_t data_flip;
    uint8_t rip_flip;
    uint64_t later;
    const char *verdict;
};

static void tell_event_lie(void *context, struct batch *batch)
{
    struct event_lie *lie = context;
    struct batch forged = {.origin = batch->origin, .mark = batch->mark};
    for (size_t i = 0; i < batch->count; i++) {
        struct event event = batch->events[i];
        uint8_t data[sizeof(uint64_t)] = {0};
        if (event.kind == EVENT_RANDOM) {
            memcpy(data, batch_data(batch, &event), sizeof(data));
        }
        if (event.kind == lie->kind && lie->skip-- == 0) {
            event.kind = lie->new_kind;
            event.size = lie->new_size;
            event.check.rip ^= lie->rip_flip;
            event.branches += lie->later;
            data[0] ^= lie->data_flip;
        }
        batch_add(&forged, event, data);
    }
    batch_free(batch);
    *batch = forged;
}

static void test_forged_events(void **state)
{
    (void)state;
    struct event_lie lies[] = {
        {EVENT_RANDOM, 1, EVENT_RANDOM, 8, .data_flip = 1, .verdict = "console output differs"},
        {EVENT_RANDOM, 2, EVENT_RANDOM, 8, .data_flip = 1, .verdict = "memory"},
        {EVENT_RANDOM, 0, EVENT_RANDOM, 4,
         .verdict = "position 0+1, RIP 0x200004: the guest asked"},
        {EVENT_TIMER, 0, EVENT_RANDOM, 8, .verdict = "did not ask for the random value"},
        {EVENT_TIMER, 0, EVENT_TIMER, .later = 1, .verdict = "diverged at position"},
        {EVENT_TIMER, 1, EVENT_TIMER, .rip_flip = 1, .verdict = "RIP differs at a timer input"},
        {EVENT_TIMER, 0, EVENT_CONSOLE, 1, .verdict = "serial port has no room"},
        {EVENT_TIMER, 0, EVENT_FRAME, 1, .verdict = "network card has no room"},
        {EVENT_TIMER, 0, EVENT_DISK, .verdict = "request that was not made"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(lies); i++) {
        expect_forgery((struct rewriter){&lies[i], .edit_batch = tell_event_lie}, ERROR_DIVERGED,
                       lies[i].verdict);
    }
}

/* Flips bits of one byte in every message of a kind. */
struct field_lie {
    chunk_kind kind;
    size_t offset; /* for events, within the mark */
    uint8_t flip;
    enum error_kind status;
    const char *verdict;
};

static void tell_field_lie(void *context, chunk_kind kind, ProtobufCMessage *message)
{
    const struct field_lie *lie = context;
    if (kind == lie->kind) {
        bool is_events = kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS;
        void *target = is_events ? &((Recount__Events *)message)->mark->base : message;
        ((uint8_t *)target)[lie->offset] ^= lie->flip;
    }
}

#define MARK(field) RECOUNT__CHUNK_KIND__CHUNK_EVENTS, offsetof(Recount__Mark, field)
#define CONFIG(field) RECOUNT__CHUNK_KIND__CHUNK_CONFIG, offsetof(Recount__Config, field)
#define END(field) RECOUNT__CHUNK_KIND__CHUNK_END, offsetof(Recount__End, field)

static void test_forged_fields(void **state)
{
    (void)state;
    struct field_lie lies[] = {
        {MARK(rip), 1, ERROR_DIVERGED, "RIP differs: the log has 0x200001"},
        {MARK(registers), 1, ERROR_DIVERGED, "registers differ"},
        {MARK(memory), 1, ERROR_DIVERGED, "memory differs"},
        {MARK(frames), 1, ERROR_DIVERGED, "frames"},
        {CONFIG(no_reboot), 1, ERROR_DIVERGED, "stopped the machine"},
        {CONFIG(machine_version), 0x80, ERROR_FAILED, "machine version"},
        {END(reason), 3, ERROR_DIVERGED, "did not end by reset"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(lies); i++) {
        expect_forgery((struct rewriter){&lies[i], .edit_message = tell_field_lie}, lies[i].status,
                       lies[i].verdict);
    }
}

static void change_disk_digest(void *context, chunk_kind kind, ProtobufCMessage *message)
{
    (void)context;
    if (kind == RECOUNT__CHUNK_KIND__CHUNK_END) {
        ((Recount__End *)message)->disk_digests[0].data[0] ^= 1;
    }
}

static void test_forged_disk_digest(void **state)
{
    (void)state;
    expect_forgery((struct rewriter){.edit_message = change_disk_digest}, ERROR_DIVERGED, "disk 0");
}

static void test_a_cut_recording_replays_up_to_the_cut(void **state)
{
    (void)state;
    struct buffer file = load_file(RECORDING);
    save_file(FORGED, file.data, file.size - 1);
    struct replay *replay = open_replay(FORGED);
    expect_error(replay_run(replay, TO_THE_END), ERROR_TRUNCATED, "replayed up to position");
    assert_int_equal(counter(replay), 2 * GUEST_ROUNDS);
    replay_close(replay);
    buffer_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_complete_replay),
        cmocka_unit_test(test_targets),
        cmocka_unit_test(test_hooks_fire_once_each_time_and_change_nothing),
        cmocka_unit_test(test_a_hook_stops_the_run_and_it_goes_on),
        cmocka_unit_test(test_forged_events),
        cmocka_unit_test(test_forged_fields),
        cmocka_unit_test(test_forged_disk_digest),
        cmocka_unit_test(test_a_cut_recording_replays_up_to_the_cut),
    };
    return cmocka_run_group_tests(tests, create_recording, leave_scratch_directory);
}
