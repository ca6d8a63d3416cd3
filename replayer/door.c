/* Each source of nondeterminism: taken from the log, checked, and given to the machine. */
#include "replayer/state.h"

#include "base/alloc.h"
#include "proto/boot_record.h"
#include "replayer/scout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct error *replay_diverged(const struct replay *replay, const char *format, ...)
{
    struct position position = replay_position(replay);
    struct guest_registers registers;
    replay_get_registers(replay, &registers);

    struct buffer text = {0};
    buffer_append_format(&text, "replay diverged at position %" PRIu64, position.branches);
    if (position.steps) {
        buffer_append_format(&text, "+%" PRIu64, position.steps);
    }
    buffer_append_format(&text, ", RIP %#" PRIx64 ": ", registers.rip);
    va_list arguments;
    va_start(arguments, format);
    buffer_append_vformat(&text, format, arguments);
    va_end(arguments);

    char *message = buffer_take_string(&text);
    struct error *error = error_new(ERROR_DIVERGED, "%s", message);
    free(message);
    return error;
}

/* Takes the next event if it answers this question. */
static const struct event *take_answer(struct replay *replay, enum event_kind kind)
{
    if (replay->next_event == replay->batch->count) {
        return NULL;
    }
    const struct event *event = &replay->batch->events[replay->next_event];
    if (event->kind != kind || event->branches != replay_position(replay).branches) {
        return NULL;
    }
    replay->next_event++;
    return event;
}

static uint64_t read_clock(void *context)
{
    struct replay *replay = context;
    uint64_t branches = replay_position(replay).branches;
    if (guest_clock_can_correct(&replay->clock, branches)) {
        const struct event *event = take_answer(replay, EVENT_CLOCK);
        if (event) {
            guest_clock_correct(&replay->clock, branches, event->correction);
        }
    }
    uint64_t time = guest_clock_read(&replay->clock, branches);
    if (time >= replay->time_limit) {
        machine_request_stop(replay->machine);
    }
    return time;
}

static void read_random(void *context, void *bytes, size_t size)
{
    struct replay *replay = context;
    if (!size) {
        return;
    }
    const struct event *event = take_answer(replay, EVENT_RANDOM);
    if (event && event->size == size) {
        memcpy(bytes, batch_data(replay->batch, event), size);
        return;
    }
    memset(bytes, 0, size);
    if (!replay->difference) {
        replay->difference =
            alloc_format("the guest asked for %zu random bytes that the log does not have", size);
    }
    machine_request_stop(replay->machine);
}

static void write_console(void *context, const uint8_t *bytes, size_t size)
{
    struct replay *replay = context;
    checks_add_console(&replay->checks, bytes, size);
    if (replay->options.write_console && replay->mode == REPLAY_OBSERVED) {
        scout_note_output(replay->scout, ITEM_CONSOLE, true, bytes, size);
        replay->options.write_console(replay->options.context, bytes, size);
    }
}

void replay_watch_frames(struct replay *replay, frame_watch_fn *watch, void *context)
{
    replay->watch_frame = watch;
    replay->frame_watcher = context;
}

static void show_frame(struct replay *replay, bool is_sent, const uint8_t *frame, size_t size)
{
    if (replay->watch_frame && replay->mode == REPLAY_OBSERVED) {
        scout_note_output(replay->scout, ITEM_FRAME, is_sent, frame, size);
        replay->watch_frame(replay->frame_watcher, is_sent, frame, size);
    }
}

static void send_frame(void *context, const uint8_t *frame, size_t size)
{
    struct replay *replay = context;
    checks_add_frame(&replay->checks, frame, size);
    peers_note_sent(replay, (struct frame_view){frame, size});
    show_frame(replay, true, frame, size);
}

static void submit_disk(void *context, const struct disk_request *request)
{
    struct replay *replay = context;
    if (!replay_disks_are_busy(&replay->disks)) {
        replay->disks_idle_at = replay_position(replay);
    }
    replay_disks_submit(&replay->disks, request);
}

/* After an overshoot, translated code goes as far as that run was to go. */
static bool allow_overshoot(void *context)
{
    const struct replay *replay = context;
    return !position_before(replay_position(replay), replay->translated_until);
}

struct machine_host replay_door_host(struct replay *replay)
{
    return (struct machine_host){
        .context = replay,
        .read_clock = read_clock,
        .read_random = read_random,
        .write_console = write_console,
        .send_frame = send_frame,
        .submit_disk = submit_disk,
        .allow_overshoot = allow_overshoot,
    };
}

struct checked_state replay_door_observe(const struct replay *replay)
{
    struct guest_registers registers;
    replay_get_registers(replay, &registers);
    const struct ram *ram = machine_ram(replay->machine);
    return (struct checked_state){registers.rip, cpu_digest(machine_cpu(replay->machine)),
                                  ram->bytes, ram->size};
}

static struct error *input_timer(struct replay *replay)
{
    uint64_t deadline = machine_timer_deadline(replay->machine);
    if (deadline > CLOCK_LIMIT) {
        return replay_diverged(replay, "the log has a timer input, and no timer is set");
    }
    guest_clock_reach(&replay->clock, replay_position(replay).branches, deadline);
    machine_input_timer(replay->machine);
    return NULL;
}

static struct error *input_console(struct replay *replay, const struct event *event)
{
    if (event->size > machine_console_room(replay->machine)) {
        return replay_diverged(replay, "the serial port has no room for the logged input");
    }
    machine_input_console(replay->machine, batch_data(replay->batch, event), event->size);
    return NULL;
}

static struct error *input_frame(struct replay *replay, struct frame_view frame)
{
    if (frame.size > MACHINE_MAX_FRAME_SIZE || !machine_can_receive_frame(replay->machine)) {
        return replay_diverged(replay, "the network card has no room for the logged frame");
    }
    show_frame(replay, false, frame.bytes, frame.size);
    machine_input_frame(replay->machine, frame.bytes, frame.size);
    return NULL;
}

static struct error *input_disk(struct replay *replay, const struct event *event)
{
    if (!replay_disks_are_busy(&replay->disks)) {
        return replay_diverged(replay, "the log answers a disk request that was not made");
    }
    bool succeeded = event->kind == EVENT_DISK;
    const uint8_t *data = NULL;
    struct error *error = succeeded ? replay_disks_complete(&replay->disks, &data)
                                    : replay_disks_cut_short(&replay->disks, event->size);
    if (!error) {
        machine_input_disk(replay->machine, succeeded, data);
    }
    return error;
}

static struct error *input_boot(struct replay *replay, const struct event *event)
{
    if (!position_equal(replay_position(replay), machine_boot_position(replay->machine))) {
        return replay_diverged(replay, "the log loads a kernel, and the machine was not reset");
    }
    struct disk_source disks[RECORDING_MAX_DISKS];
    size_t disk_count = replay->recording->config->n_disk_sizes;
    for (size_t i = 0; i < disk_count; i++) {
        disks[i] = overlay_view(replay->disks.overlays[i]);
    }
    struct boot_record record = {0};
    struct error *error =
        boot_record_decode(&record, batch_data(replay->batch, event), event->size);
    if (!error) {
        error = boot_record_load(&record, disks, disk_count);
    }
    struct machine_boot boot = {&record.kernel, &record.initrd, record.command_line};
    struct error *refusal = error ? NULL : machine_input_boot(replay->machine, &boot);
    if (refusal) {
        error = replay_diverged(replay, "%s", refusal->message);
        error_free(refusal);
    }
    boot_record_free(&record);
    return error;
}

static struct error *input_count(struct replay *replay)
{
    if (!machine_configuration(replay->machine)->cpu_model.is_direct) {
        return replay_diverged(replay, "the log counts a branch, and is not in the direct dialect");
    }
    machine_input_count(replay->machine);
    return NULL;
}

static struct error *input_leap(struct replay *replay, const struct event *event)
{
    if (replay->missing_pages) {
        return error_new(ERROR_DAMAGED, "a leap lacks some of its pages");
    }
    if (replay->mode == REPLAY_OBSERVED) {
        hooks_fire_for_leap(replay);
    }
    struct cursor data = cursor_over(batch_data(replay->batch, event), event->size);
    replay->missing_pages = cursor_u64(&data);
    size_t size = cursor_remaining(&data);
    return data.failed ? error_new(ERROR_DAMAGED, "a leap has an impossible length")
                       : machine_input_leap(replay->machine, cursor_take(&data, size), size);
}

static struct error *input_pages(struct replay *replay, const struct event *event)
{
    struct cursor pages = cursor_over(batch_data(replay->batch, event), event->size);
    for (; cursor_remaining(&pages); replay->missing_pages--) {
        gpa_t address = cursor_u64(&pages);
        const uint8_t *bytes = cursor_take(&pages, GUEST_PAGE_SIZE);
        const uint8_t *present = ram_at(machine_ram(replay->machine), address, GUEST_PAGE_SIZE);
        if (pages.failed || !replay->missing_pages || !present || page_offset(address)) {
            return error_new(ERROR_DAMAGED, "a leap has an impossible page");
        }
        /* Most were written before the leap, and an auditor must not see that happen again. */
        if (memcmp(present, bytes, GUEST_PAGE_SIZE) != 0) {
            cpu_write_physical(machine_cpu(replay->machine), address, bytes, GUEST_PAGE_SIZE);
        }
    }
    return NULL;
}

static struct error *check_input(struct replay *replay, const struct event *event)
{
    struct checked_state state = replay_door_observe(replay);
    struct input_check check = checks_add_input(&replay->checks, &state);
    const char *name = event_traits(event->kind)->name;
    if (check.rip != event->check.rip) {
        return replay_diverged(replay, "RIP differs at a %s input: the log's ends in %02x", name,
                               event->check.rip);
    }
    if (check.registers != event->check.registers) {
        return replay_diverged(replay, "the registers differ at a %s input", name);
    }
    return NULL;
}

struct error *replay_door_input(struct replay *replay, const struct event *event)
{
    /* The recorder never saw the state that a leap starts from. */
    if (event->kind == EVENT_LEAP) {
        return input_leap(replay, event) ?: check_input(replay, event);
    }
    struct error *error = check_input(replay, event);
    if (error) {
        return error;
    }
    switch (event->kind) {
    case EVENT_COUNT:
        return input_count(replay);
    case EVENT_PAGES:
        return input_pages(replay, event);
    case EVENT_TIMER:
        return input_timer(replay);
    case EVENT_CONSOLE:
        return input_console(replay, event);
    case EVENT_FRAME:
        return input_frame(replay,
                           (struct frame_view){batch_data(replay->batch, event), event->size});
    case EVENT_BOOT:
        return input_boot(replay, event);
    case EVENT_POWER_BUTTON:
        machine_input_power_button(replay->machine);
        return NULL;
    default:
        return input_disk(replay, event);
    }
}

struct error *replay_door_peer_frame(struct replay *replay, const struct event *event,
                                     struct frame_view frame)
{
    return check_input(replay, event) ?: input_frame(replay, frame);
}

/* Fetches a slice of memory, unless that would be only to see that the guest has left it alone. */
static bool prepare_slice(struct replay *replay, uint32_t slice)
{
    const struct ram *ram = machine_ram(replay->machine);
    uint64_t offset = slice * MEMORY_SLICE_SIZE;
    uint64_t size = min_u64(MEMORY_SLICE_SIZE, ram->size - offset);
    if (!replay->checks_all_memory && ram_ledger_lacks(&replay->ram, offset, size) &&
        !ram_ledger_has_changed(&replay->ram, offset, size)) {
        return false;
    }
    ram_content(ram, offset, size);
    return true;
}

struct error *replay_door_mark(struct replay *replay, const struct mark *mark)
{
    const struct mark_check *logged = &mark->check;
    bool has_slice = prepare_slice(replay, logged->memory_slice);
    struct checked_state state = replay_door_observe(replay);
    struct mark_check found = checks_for_mark(&replay->checks, &state, logged->memory_slice);
    if (found.rip != logged->rip) {
        return replay_diverged(replay, "RIP differs: the log has %#" PRIx64, logged->rip);
    }
    if (found.registers != logged->registers) {
        return replay_diverged(replay, "the registers differ");
    }
    if (has_slice && found.memory != logged->memory) {
        return replay_diverged(replay, "memory differs, in the %" PRIu64 " MiB from byte %#" PRIx64,
                               MEMORY_SLICE_SIZE / MIB, logged->memory_slice * MEMORY_SLICE_SIZE);
    }
    if (found.console != logged->console) {
        return replay_diverged(replay, "the console output differs");
    }
    if (found.frames != logged->frames) {
        return replay_diverged(replay, "the frames that the guest sent differ");
    }
    replay->mark_time = mark->elapsed;
    return NULL;
}

static struct error *settle_disks(struct replay *replay, const Recount__End *end)
{
    size_t settled = 0;
    while (settled < end->n_unanswered_requests && replay_disks_are_busy(&replay->disks)) {
        struct error *error =
            replay_disks_cut_short(&replay->disks, end->unanswered_requests[settled++]);
        if (error) {
            return error;
        }
    }
    if (settled != end->n_unanswered_requests || replay_disks_are_busy(&replay->disks)) {
        return replay_diverged(replay, "the number of unanswered disk requests differs");
    }
    return NULL;
}

static struct error *check_final_memory(struct replay *replay, const Recount__End *end)
{
    const struct ram *ram = machine_ram(replay->machine);
    if (!replay->checks_all_memory && ram_ledger_lacks(&replay->ram, 0, ram->size)) {
        return NULL;
    }
    ram_content(ram, 0, ram->size);
    struct checked_state state = replay_door_observe(replay);
    checks_digest_memory(&state, replay->digests.memory);
    return memcmp(replay->digests.memory, end->memory_digest.data, MEMORY_DIGEST_SIZE) == 0
               ? NULL
               : replay_diverged(replay, "the final memory digest differs");
}

struct error *replay_door_end(struct replay *replay, const Recount__End *end)
{
    bool powered_off = end->reason == RECOUNT__END_REASON__END_POWER_OFF;
    bool was_reset = end->reason == RECOUNT__END_REASON__END_RESET;
    if (powered_off != (replay->final_stop == MACHINE_POWER_OFF) ||
        was_reset != (replay->final_stop == MACHINE_RESET)) {
        return replay_diverged(replay, "the guest did not end by %s", end_reason_name(end->reason));
    }
    struct replay_digests *digests = &replay->digests;
    struct error *error = check_final_memory(replay, end);
    if (error) {
        return error;
    }
    if (replay->keeps_last_requests && replay_disks_are_busy(&replay->disks)) {
        return NULL; /* The disks' digests include those requests, so they cannot be compared. */
    }
    error = settle_disks(replay, end);
    digests->disk_count = end->n_disk_digests;
    for (size_t i = 0; i < digests->disk_count && !error; i++) {
        error = replay_disks_digest(&replay->disks, i, digests->disks[i]);
        if (!error && memcmp(digests->disks[i], end->disk_digests[i].data, DISK_DIGEST_SIZE) != 0) {
            error = replay_diverged(replay, "the final digest of disk %zu differs", i);
        }
    }
    return error;
}
