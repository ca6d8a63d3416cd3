#include "replayer/merge.h"

#include "base/alloc.h"
#include "proto/part_file.h"
#include "replayer/boundary.h"
#include "replayer/checkpoints.h"
#include "replayer/parts.h"
#include "replayer/rounds.h"

#include <stdlib.h>
#include <string.h>

struct merge {
    struct replay *replay;
    part_supply_fn *supply;
    void *context;
    struct destination destination;
    struct rounds rounds;
    struct stop stop;
    bool has_sights; /* those of `rounds` belong to `stop` */
    /* Where the part may lack a stop, so that only the machine can call the hooks in order. */
    struct position left_to_machine;

    /* The hooks that the part cannot serve, as of these numbers of changes. */
    struct unserved_hooks unserved;
    uint64_t own_changes;
    uint64_t scout_changes;

    struct merge_statistics statistics;
    bool is_in_part;
};

void replay_merge_parts(struct replay *replay, part_supply_fn *supply, void *context)
{
    struct merge merge = {
        .replay = replay, .supply = supply, .context = context, .left_to_machine = POSITION_END};
    replay->merge = alloc_copy(&merge, sizeof(merge));
}

void merge_destroy(struct merge *merge)
{
    if (merge) {
        rounds_close(&merge->rounds);
        free(merge->unserved.items);
        free(merge);
    }
}

struct merge_statistics replay_merge_statistics(const struct replay *replay)
{
    return replay->merge ? replay->merge->statistics : (struct merge_statistics){0};
}

struct error *replay_find_segment(const struct replay *replay, struct replay_target target,
                                  uint64_t *segment)
{
    struct destination destination;
    struct error *error = replay_resolve(replay, target, &destination);
    if (!error) {
        *segment =
            max_u64(boundary_before(replay, destination).segment, replay->recording->first_segment);
    }
    return error;
}

/* The machine has come to where the part says that it would. */
static void check_arrival(struct replay *replay, const struct stop *stop)
{
    struct guest_registers registers;
    replay_get_registers(replay, &registers);
    bool fits = position_equal(replay_position(replay), stop->position) &&
                replay_elapsed(replay) == stop->elapsed && registers.rip == stop->registers.rip &&
                memcmp(registers.gpr, stop->registers.gpr, sizeof(registers.gpr)) == 0;
    if (!fits && !replay->failure) {
        replay->failure = replay_diverged(replay, "the machine is not as a part says");
    }
}

/* The hooks stay armed, unlike in a seek: arming is slow, and the way is often short. */
static void run_unobserved(struct replay *replay, struct destination destination)
{
    uint64_t time_limit = replay->time_limit;
    bool stop_requested = replay->stop_requested;
    replay->mode = REPLAY_SEEKING_TO_THE_FINISH;
    replay->stop_requested = false;
    replay_go(replay, destination);
    cpu_forget_breakpoint_report(machine_cpu(replay->machine));
    replay->mode = REPLAY_OBSERVED;
    replay->stop_requested = stop_requested;
    replay->time_limit = time_limit;
}

/* One pass loads no checkpoint, so it passes a damaged one until the log comes to the damage. */
static void enter_last_sound_segment(struct replay *replay, uint64_t number)
{
    do {
        boundary_enter(replay, number);
    } while (replay->failure && replay->failure->kind == ERROR_DAMAGED &&
             number-- > replay->recording->first_segment);
}

void merge_catch_up(const struct replay *constant)
{
    if (!constant->stop) {
        return;
    }
    /* To its readers the replay stays as it is. */
    struct merge *merge = constant->merge;
    struct replay *replay = merge->replay;
    struct destination destination = {merge->stop.position, UINT64_MAX};
    replay->stop = NULL;
    replay->complete = false;
    uint64_t segment = boundary_before(replay, destination).segment;
    if (segment > replay->recording->segment.number) {
        enter_last_sound_segment(replay, segment);
    }
    uint64_t from = replay_position(replay).branches;
    run_unobserved(replay, destination);
    auditing_rejoin_machine(replay);
    merge->statistics.replayed_branches += replay_position(replay).branches - from;
    check_arrival(replay, &merge->stop);
    /* A hook that is waiting would take another moment's machine for the present one. */
    if (replay->failure && replay->options.give_up) {
        replay->options.give_up(replay_outcome(replay));
    }
}

bool merge_recall(const struct replay *replay, struct place place, const uint8_t **page)
{
    const struct merge *merge = replay->merge;
    if (replay->stop && merge->has_sights && sights_find(merge->rounds.sights, place, page)) {
        return true;
    }
    merge_catch_up(replay);
    return false;
}

bool merge_recall_range(const struct replay *replay, enum place_kind kind, uint64_t space,
                        uint64_t offset, void *data, size_t size)
{
    const uint8_t *page = NULL;
    for (size_t done = 0, count; done < size; done += count) {
        uint64_t at = offset + done;
        if (!merge_recall(replay, (struct place){kind, space, page_start(at)}, &page) || !page) {
            page = NULL;
            break;
        }
        count = min_u64(size - done, page_remaining(at));
        memcpy((uint8_t *)data + done, page + page_offset(at), count);
    }
    if (!page) {
        merge_catch_up(replay);
    }
    return page != NULL;
}

static bool has_reached(struct destination destination, struct position position, uint64_t elapsed)
{
    return !position_before(position, destination.position) || elapsed >= destination.elapsed;
}

static bool is_over(const struct merge *merge)
{
    const struct replay *replay = merge->replay;
    return replay->failure || replay->complete || replay->stop_requested ||
           has_reached(merge->destination, replay_position(replay), replay_elapsed(replay));
}

/* Goes on as a replay without parts does. */
static void run_machine_to(struct merge *merge, struct position position)
{
    struct replay *replay = merge->replay;
    struct destination destination = merge->destination;
    if (position_before(position, destination.position)) {
        destination.position = position;
    }
    merge_catch_up(replay);
    uint64_t from = replay_position(replay).branches;
    replay_go(replay, destination);
    if (merge->is_in_part) {
        merge->statistics.replayed_branches += replay_position(replay).branches - from;
    }
}

static bool is_hooked(const void *rounds, gva_t address)
{
    return rounds_is_hooked(rounds, address);
}

/* Whether the part has each stop that would precede the hooks on an instruction. */
static bool has_every_stop(const struct merge *merge)
{
    const struct replay *replay = merge->replay;
    const struct stop *stop = &merge->rounds.stop;
    return (stop->has_watched_privilege || !replay->hooks.privilege_count) &&
           ((stop->has_audited && auditing_is_served(replay)) || !replay->auditing.hook_count);
}

static bool has_marked_store(const struct merge *merge)
{
    const struct rounds *rounds = &merge->rounds;
    for (size_t i = 0; i < rounds->news_count; i++) {
        const struct frame_news *news = &rounds->news[i];
        if (news->kind == ITEM_STORE && auditing_is_marked(merge->replay, news->address)) {
            return true;
        }
    }
    return false;
}

/* Whether the part tells of everything that would call a hook, or end the run, before its stop. */
static bool can_skip_way(struct merge *merge)
{
    const struct replay *replay = merge->replay;
    const struct rounds *rounds = &merge->rounds;
    const struct stop *stop = &rounds->stop;
    if (merge->own_changes != replay->hooks.changes ||
        merge->scout_changes != rounds->hook_changes) {
        merge->own_changes = replay->hooks.changes;
        merge->scout_changes = rounds->hook_changes;
        hooks_list_unserved(replay, is_hooked, rounds, &merge->unserved);
    }
    return !rounds->has_unseen && (stop->has_watched_frames || !replay->watch_frame) &&
           (stop->has_watched_console || !replay->options.write_console) &&
           !(rounds->has_leap && replay->hooks.leap_count) && has_every_stop(merge) &&
           !has_marked_store(merge) &&
           !position_equal(merge->left_to_machine, replay_position(replay)) &&
           !has_reached(merge->destination, stop->position, stop->elapsed) &&
           !hooks_may_fire(&merge->unserved, stop->position.branches);
}

static void show_passing(struct merge *merge, const struct passing *passing)
{
    struct replay *replay = merge->replay;
    const struct output_item *output = &passing->output;
    merge->stop.position = output->position;
    merge->stop.elapsed = output->elapsed;
    replay->stop = &merge->stop;
    if (passing->kind == ITEM_CONSOLE && replay->options.write_console) {
        replay->options.write_console(replay->options.context, passing->bytes, output->size);
    } else if (passing->kind == ITEM_FRAME && replay->watch_frame) {
        replay->watch_frame(replay->frame_watcher, output->is_sent, passing->bytes, output->size);
    }
}

/* A machine that has gone the way has told of its stores itself. */
static void take_frame_news(struct merge *merge, bool has_skipped_way)
{
    struct replay *replay = merge->replay;
    const struct rounds *rounds = &merge->rounds;
    for (size_t i = 0; i < rounds->news_count; i++) {
        const struct frame_news *news = &rounds->news[i];
        if (news->kind == ITEM_AUDIT) {
            auditing_follow_all(replay, true);
        } else if (news->kind == ITEM_CODE) {
            auditing_note_scouted_code(replay, news->address);
        } else {
            auditing_follow(replay, news->address, news->kind == ITEM_FOLLOW);
        }
        if (news->kind == ITEM_STORE && has_skipped_way) {
            auditing_note_store(replay, news->address);
        }
    }
}

static void skip_way(struct merge *merge)
{
    struct replay *replay = merge->replay;
    const struct rounds *rounds = &merge->rounds;
    struct cursor items = cursor_over(rounds->passing.data, rounds->passing.size);
    while (cursor_remaining(&items) > 0) {
        struct passing passing = rounds_take_passing(&items);
        show_passing(merge, &passing);
    }
    merge->stop = rounds->stop;
    merge->has_sights = true;
    replay->stop = &merge->stop;
    if (rounds->stop.kind == STOP_END) {
        replay->complete = true;
        replay->digests = rounds->digests;
    }
    take_frame_news(merge, true);
    hooks_fire_due(replay);
}

static void go_way(struct merge *merge)
{
    const struct stop *stop = &merge->rounds.stop;
    run_machine_to(merge, stop->position);
    if (!is_over(merge)) {
        check_arrival(merge->replay, stop);
    }
    if (!has_every_stop(merge)) {
        merge->left_to_machine = stop->position;
    }
    take_frame_news(merge, false);
}

static void fire_hooks(struct merge *merge)
{
    struct replay *replay = merge->replay;
    const struct stop *stop = &merge->rounds.stop;
    if (stop->kind == STOP_PRIVILEGE) {
        hooks_fire_for_privilege(replay);
    } else if (stop->kind == STOP_NEW_CODE && replay->auditing.hook_count) {
        hooks_fire_for_audit(replay, &merge->rounds.code);
    } else if (stop->kind == STOP_HOOK) {
        hooks_fire_at(replay, stop->registers.rip);
        replay->fired_at = stop->position;
    }
}

/* From one stop to the next, which rounds_read_way() has found. */
static struct error *play_round(struct merge *merge)
{
    const struct stop *stop = &merge->rounds.stop;
    if (position_before(stop->position, replay_position(merge->replay))) {
        return part_damaged(merge->rounds.part, "its positions go backwards");
    }
    bool skips = can_skip_way(merge);
    struct error *error = rounds_read_stop(&merge->rounds);
    if (error) {
        return error;
    }
    (skips ? skip_way : go_way)(merge);
    if (!is_over(merge) && !position_equal(merge->left_to_machine, stop->position)) {
        fire_hooks(merge);
    }
    return NULL;
}

static struct error *play_part(struct merge *merge)
{
    struct rounds *rounds = &merge->rounds;
    struct error *error = rounds_read_way(rounds);
    if (error || rounds->has_ended || rounds->stop.kind != STOP_PAUSE ||
        !position_equal(rounds->stop.position, replay_position(merge->replay))) {
        return error;
    }
    merge->scout_changes = UINT64_MAX;
    error = rounds_read_stop(rounds);
    auditing_follow_all(merge->replay, false);
    take_frame_news(merge, false);
    while (!error && !is_over(merge)) {
        merge->has_sights = false;
        error = rounds_read_way(rounds);
        if (error || rounds->has_ended) {
            break;
        }
        error = play_round(merge);
    }
    return error;
}

static struct error *use_part(struct merge *merge, uint64_t segment)
{
    struct part_reader *part = NULL;
    struct error *error = merge->supply(merge->context, segment, &part);
    if (error || !part) {
        return error;
    }
    merge->has_sights = false;
    rounds_close(&merge->rounds);
    rounds_open(&merge->rounds, part);
    uint64_t from = replay_position(merge->replay).branches;
    merge->is_in_part = true;
    error = play_part(merge);
    merge->is_in_part = false;
    merge->statistics.parts++;
    merge->statistics.branches += replay_position(merge->replay).branches - from;
    return error;
}

void merge_run(struct merge *merge, struct destination destination)
{
    struct replay *replay = merge->replay;
    merge->destination = destination;
    struct error *error = replay_finish_checkpoints(replay);
    if (!error) {
        run_machine_to(merge, replay_position(replay));
    }
    for (uint64_t number = replay->recording->segment.number;
         number <= replay->recording->last_segment && !error && !is_over(merge); number++) {
        struct segment segment;
        struct error *damage = reader_segment(replay->reader, number, &segment);
        if (damage) {
            error_free(damage); /* The machine will meet it. */
            break;
        }
        if (position_before(replay_position(replay), segment.position)) {
            run_machine_to(merge, segment.position);
        }
        error = is_over(merge) ? NULL : use_part(merge, number);
    }
    if (error) {
        replay_stop(replay, error);
    } else if (!is_over(merge)) {
        run_machine_to(merge, POSITION_END);
    }
}
