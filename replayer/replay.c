#include "replayer/state.h"

#include "base/alloc.h"
#include "machine/counter/cores.h"
#include "machine/cpu/processor.h"
#include "proto/joins.h"
#include "replayer/boundary.h"
#include "replayer/merge.h"
#include "replayer/scout.h"
#include "replayer/timeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(RECORDING_MAX_DISKS == MACHINE_MAX_DISKS && RECORDING_MAC_SIZE == MACHINE_MAC_SIZE &&
                   RECORDING_MAX_MEMORY == MACHINE_MAX_MEMORY,
               "the reader checks a configuration on the machine's behalf");

static struct error *check_processor(const Recount__Processor *stored)
{
    struct processor processor = {.family = stored->family,
                                  .model = stored->model,
                                  .stepping = stored->stepping,
                                  .behaviour = stored->behaviour};
    processor_set_vendor(&processor, stored->vendor);
    struct error *error = cores_avoid_small();
    return error ? error : processor_check_host(&processor);
}

static struct error *describe_machine(const struct recording *recording,
                                      struct machine_config *config)
{
    const Recount__Config *stored = recording->config;
    if (strcmp(stored->engine, "soft") != 0 && strcmp(stored->engine, "kvm") != 0 &&
        strcmp(stored->engine, "direct") != 0) {
        return error_new(ERROR_FAILED, "its engine '%s' is unknown; use a newer recount",
                         stored->engine);
    }
    *config = (struct machine_config){
        .version = stored->machine_version,
        .memory_size = stored->memory_size,
        .kernel = recording->kernel.data,
        .kernel_size = recording->kernel.size,
        .initrd = recording->initrd.data,
        .initrd_size = recording->initrd.size,
        .command_line = stored->command_line,
        .start_time = recording->start_time,
        .disk_count = stored->n_disk_sizes,
        .has_network = stored->has_mac,
        .no_reboot = stored->no_reboot,
        .read_only_disks = stored->read_only_disks,
        .boots_from_disk = stored->boot_arguments != NULL,
    };
    for (size_t i = 0; i < stored->n_disk_sizes; i++) {
        config->disk_sizes[i] = stored->disk_sizes[i];
    }
    if (stored->has_mac) {
        memcpy(config->mac, stored->mac.data, MACHINE_MAC_SIZE);
    }
    for (size_t i = 0; i < stored->n_cpu_options; i++) {
        enum cpu_option option;
        if (!cpu_option_from_name(stored->cpu_options[i], &option)) {
            return error_new(ERROR_FAILED, "its CPU option '%s' is unknown; use a newer recount",
                             stored->cpu_options[i]);
        }
        config->cpu_model.options |= BIT(option);
    }
    config->cpu_model.is_direct = stored->direct_dialect != NULL;
    return stored->direct_dialect ? check_processor(stored->direct_dialect) : NULL;
}

static struct error *create_machine(struct replay *replay)
{
    struct machine_config config;
    struct error *error = describe_machine(replay->recording, &config);
    if (error) {
        return error;
    }
    struct machine_host host = replay_door_host(replay);
    struct cpu_tuning tuning = {
        .code_cache_bytes = replay->options.code_cache_bytes,
        .tlb_entries = replay->options.tlb_entries,
        .block_instructions = replay->options.block_instructions,
        .writes_perf_map = replay->options.writes_perf_map,
    };
    error = machine_create(&config, &host, tuning, &replay->machine);
    if (!error) {
        error = replay_disks_open(&replay->disks, replay->recording);
    }
    return error ? error : boundary_enter_first(replay);
}

struct error *replay_open(const char *path, const struct replay_options *options,
                          struct replay **replay)
{
    struct source *source;
    struct error *error = source_open_file(path, &source);
    return error ? error : replay_open_source(source, options, replay);
}

struct error *replay_open_source(struct source *source, const struct replay_options *options,
                                 struct replay **replay)
{
    struct replay *opened = alloc_zeroed(sizeof(*opened));
    opened->options = *options;
    opened->final_stop = MACHINE_LIMIT;
    for (size_t i = 0; i < RECORDING_MAX_DISKS; i++) {
        opened->viewed_disks[i] = (struct viewed_disk){opened, i};
    }
    opened->hooks.next_branch_count = UINT64_MAX;
    opened->fired_at = POSITION_END;
    struct error *error = reader_open_source(
        source, &(struct reader_options){.keys = options->keys}, &opened->reader);
    if (!error) {
        opened->recording = reader_recording(opened->reader);
        error = error_wrap(create_machine(opened), "cannot replay %s", source->name);
    }
    if (error) {
        replay_close(opened);
        return error;
    }
    *replay = opened;
    return NULL;
}

void replay_close(struct replay *replay)
{
    if (!replay) {
        return;
    }
    peers_leave(replay);
    scout_destroy(replay->scout);
    merge_destroy(replay->merge);
    timeline_destroy(replay->timeline);
    if (replay->machine) {
        machine_destroy(replay->machine);
    }
    buffer_free(&replay->power_on_state);
    ram_ledger_free(&replay->ram);
    hooks_free(&replay->hooks);
    auditing_free(&replay->auditing);
    replay_disks_close(&replay->disks);
    reader_close(replay->reader);
    error_free(replay->stop_error);
    error_free(replay->failure);
    free(replay->difference);
    free(replay);
}

void replay_check_all_memory(struct replay *replay)
{
    replay->checks_all_memory = true;
}

static void find_next_input(struct replay *replay)
{
    const struct batch *batch = replay->batch;
    replay->next_input = replay->next_event;
    while (replay->next_input < batch->count &&
           !event_traits(batch->events[replay->next_input].kind)->is_input) {
        replay->next_input++;
    }
}

static struct error *load_batch(struct replay *replay)
{
    struct error *error = boundary_next_batch(replay);
    if (error) {
        return error;
    }
    if (!replay->batch) {
        error = replay_door_end(replay, replay->recording->end);
        replay->complete = !error;
        return error;
    }
    replay->next_event = 0;
    find_next_input(replay);
    return NULL;
}

/* The machine is at the next input, or at the mark. */
static struct error *take_record(struct replay *replay)
{
    const struct batch *batch = replay->batch;
    if (replay->next_event != replay->next_input) {
        const struct event *missed = &batch->events[replay->next_event];
        return replay_diverged(replay, "the guest did not ask for the %s value logged at %" PRIu64,
                               event_traits(missed->kind)->name, missed->branches);
    }
    if (replay->next_input == batch->count) {
        replay->batch = NULL;
        struct error *error = replay_door_mark(replay, &batch->mark);
        bool is_watched = !error && replay->watch_batch && replay->mode == REPLAY_OBSERVED;
        return is_watched ? replay->watch_batch(replay->batch_watcher, batch) : error;
    }
    const struct event *input = &batch->events[replay->next_event];
    struct frame_view frame = {0};
    if (input->kind == EVENT_PEER_FRAME) {
        struct error *error = peers_find_frame(replay, &frame);
        if (error || !frame.bytes) {
            return error;
        }
    }
    replay->next_event++;
    find_next_input(replay);
    return frame.bytes ? replay_door_peer_frame(replay, input, frame)
                       : replay_door_input(replay, input);
}

static struct position earlier(struct position a, struct position b)
{
    return position_before(a, b) ? a : b;
}

/* Runs towards `logged`, where the next record is, and no further than `limit`. */
static struct error *run_machine(struct replay *replay, struct position logged,
                                 struct position limit)
{
    bool is_observed = replay->mode == REPLAY_OBSERVED;
    if (is_observed) {
        limit = earlier(limit, (struct position){replay->hooks.next_branch_count, 0});
    }
    limit = earlier(limit, seek_next_pause(replay));
    enum machine_stop stop = machine_run(replay->machine, limit);
    if (stop == MACHINE_ADRIFT) {
        replay->is_adrift = true;
        replay->translated_until = limit;
        return NULL;
    }
    if (stop == MACHINE_POWER_OFF || stop == MACHINE_RESET) {
        replay->final_stop = stop;
    }
    if (stop == MACHINE_IDLE && position_before(replay_position(replay), limit)) {
        return replay_diverged(replay,
                               "the guest waits for an input, and the log's next is at %" PRIu64,
                               logged.branches);
    }
    if (is_observed && !replay->difference) {
        hooks_fire_for_stop(replay, stop);
    }
    return NULL;
}

static struct position next_record_position(const struct replay *replay)
{
    const struct batch *batch = replay->batch;
    if (replay->next_input == batch->count) {
        return batch->mark.position;
    }
    return event_position(&batch->events[replay->next_input]);
}

/* Does one thing: loads a batch, takes a record, or runs the machine towards the next. */
static struct error *advance(struct replay *replay, struct position target)
{
    if (!replay->batch) {
        return load_batch(replay);
    }
    struct position logged = next_record_position(replay);
    struct position position = replay_position(replay);
    if (position_equal(position, logged)) {
        return take_record(replay);
    }
    if (replay->missing_pages) {
        return error_new(ERROR_DAMAGED, "a leap lacks some of its pages");
    }
    if (replay->final_stop != MACHINE_LIMIT) {
        return replay_diverged(replay, "the guest stopped the machine, and the log goes on");
    }
    if (position_before(logged, position)) {
        return replay_diverged(replay, "the guest never was at the log's %" PRIu64 "+%" PRIu64,
                               logged.branches, logged.steps);
    }
    return run_machine(replay, logged, earlier(logged, target));
}

static struct error *refuse_dropped_past(const struct replay *replay,
                                         struct destination destination)
{
    struct destination start = replay->start;
    /* Times are printed in whole microseconds, rounded down. */
    if (!position_before(destination.position, start.position) &&
        destination.elapsed >= start.elapsed - min_u64(start.elapsed, MARK_TIME_UNIT)) {
        return NULL;
    }
    return error_new(ERROR_FAILED,
                     "the recording no longer has that moment: it begins at position %" PRIu64
                     "+%" PRIu64 ", %.6fs after the guest's start, and what came before was %s",
                     start.position.branches, start.position.steps,
                     (double)start.elapsed / NS_PER_SECOND,
                     replay->recording->start->cut ? "cut away" : "dropped");
}

struct error *replay_resolve(const struct replay *replay, struct replay_target target,
                             struct destination *destination)
{
    uint64_t start = target.kind == TARGET_UNIX_TIME ? replay->recording->start_time : 0;
    bool is_time = target.kind == TARGET_UNIX_TIME || target.kind == TARGET_ELAPSED;
    destination->position = target.kind == TARGET_POSITION ? target.position : POSITION_END;
    destination->elapsed = is_time ? target.nanoseconds : UINT64_MAX;
    if (target.kind == TARGET_START) {
        destination->position = replay->start.position;
    }
    if (target.kind == TARGET_UNIX_TIME) {
        destination->elapsed = joins_elapsed(replay->recording->start, target.nanoseconds);
    }
    /* Times are printed rounded down, so the start itself can come back a little early. */
    if (is_time && target.nanoseconds < start - start % NS_PER_SECOND) {
        return error_new(ERROR_FAILED, "the time that was asked for is before the recording's "
                                       "start, which 'recount info' shows");
    }
    return refuse_dropped_past(replay, *destination);
}

struct error *replay_check_target(const struct replay *replay, struct replay_target target)
{
    struct destination destination;
    return replay_resolve(replay, target, &destination);
}

/* Whether the log has nothing more at this position. A stopped machine still has its end. */
static bool is_settled(const struct replay *replay)
{
    return replay->batch && replay->final_stop == MACHINE_LIMIT &&
           !position_equal(replay_position(replay), next_record_position(replay));
}

static bool should_return(const struct replay *replay, struct destination destination)
{
    if (replay->failure || replay->complete || replay->awaits_frame) {
        return true;
    }
    return is_settled(replay) && (replay->stop_requested ||
                                  !position_before(replay_position(replay), destination.position) ||
                                  replay_elapsed(replay) >= destination.elapsed);
}

static void fail(struct replay *replay, struct error *error)
{
    if (error && error->kind == ERROR_TRUNCATED) {
        struct position position = replay_position(replay);
        error = error_wrap(error, "replayed up to position %" PRIu64 "%s", position.branches,
                           replay->missing_pages ? ", where some of memory is out of date" : "");
    }
    if (replay->difference) {
        error = error_first(replay_diverged(replay, "%s", replay->difference), error);
    }
    replay->failure = error;
}

void replay_forget_ending(struct replay *replay)
{
    replay->final_stop = MACHINE_LIMIT;
    replay->complete = false;
    replay->missing_pages = 0;
    replay->awaits_frame = false;
    free(replay->difference);
    replay->difference = NULL;
    error_free(replay->failure);
    replay->failure = NULL;
}

void replay_go(struct replay *replay, struct destination destination)
{
    replay->time_limit = destination.elapsed;
    for (;;) {
        seek_repair(replay);
        if (replay->mode == REPLAY_OBSERVED) {
            hooks_fire_due(replay);
        }
        if (should_return(replay, destination)) {
            return;
        }
        fail(replay, advance(replay, destination.position));
        if (replay->is_adrift) {
            seek_recover(replay);
        }
        if (is_settled(replay)) {
            hooks_fire_for_inputs(replay);
            seek_attend(replay);
        }
    }
}

struct error *replay_outcome(struct replay *replay)
{
    if (replay->failure) {
        return error_new(replay->failure->kind, "%s", replay->failure->message);
    }
    struct error *error = replay->stop_error;
    replay->stop_error = NULL;
    return error;
}

struct error *replay_run(struct replay *replay, struct replay_target target)
{
    struct destination destination;
    struct error *error = replay_resolve(replay, target, &destination);
    if (error) {
        return error;
    }
    replay->stop_requested = false;
    if (replay->scout) {
        scout_run(replay);
    } else if (replay->merge) {
        merge_run(replay->merge, destination);
    } else {
        replay_go(replay, destination);
    }
    return replay_outcome(replay);
}

void replay_set_console(struct replay *replay, void (*write)(void *, const uint8_t *, size_t),
                        void *context)
{
    replay->options.write_console = write;
    replay->options.context = context;
}

void replay_stop(struct replay *replay, struct error *error)
{
    replay->stop_requested = true;
    replay->stop_error = error_first(replay->stop_error, error);
}

bool replay_is_complete(const struct replay *replay)
{
    return replay->complete;
}

const struct replay_digests *replay_final_digests(const struct replay *replay)
{
    return &replay->digests;
}
