#include "replayer/scout.h"

#include "base/alloc.h"
#include "proto/part_file.h"
#include "replayer/parts.h"

#include <stdlib.h>

/* The merge holds all that passes between two stops, and shows its progress at them. */
#define BRANCHES_PER_PAUSE (UINT64_C(1) << 24)
/* Far enough below the limit for any item. */
#define FULL_BLOCK_SIZE (PART_MAX_BLOCK_SIZE / 8)

struct scout {
    struct replay *replay;
    struct part_writer *writer;
    struct position end;
    part_sequel_fn *sequel;
    void *context;
    struct sights *sights;
    struct buffer block;
    bool is_at_stop;
    struct error *failure;
};

static void write_block(struct scout *scout, bool is_last)
{
    if (!scout->failure) {
        scout->failure = part_write_block(scout->writer, &scout->block, is_last);
    }
    scout->replay->stop_requested |= scout->failure != NULL;
    scout->block.size = 0;
}

static void make_room(struct scout *scout)
{
    if (scout->block.size >= FULL_BLOCK_SIZE) {
        write_block(scout, false);
    }
}

/* More fields may be appended to the block afterwards. */
static void put_item(struct scout *scout, uint8_t kind, const void *fields, size_t size)
{
    make_room(scout);
    buffer_append(&scout->block, &kind, sizeof(kind));
    if (size > 0) {
        buffer_append(&scout->block, fields, size);
    }
}

static void put_stop(struct scout *scout, enum stop_kind kind)
{
    const struct replay *replay = scout->replay;
    struct stop stop = {
        .kind = kind,
        .has_watched_console = replay->options.write_console != NULL,
        .has_watched_frames = replay->watch_frame != NULL,
        .has_watched_privilege = replay->hooks.privilege_count > 0,
        .has_audited = replay->auditing.hook_count > 0,
        .position = replay_position(replay),
        .elapsed = replay_elapsed(replay),
        .boot = replay_boot_position(replay),
    };
    replay_get_registers(replay, &stop.registers);
    put_item(scout, ITEM_STOP, &stop, sizeof(stop));
    sights_next_stop(scout->sights);
    scout->is_at_stop = true;
}

void scout_arrive(struct scout *scout, enum stop_kind kind)
{
    if (scout) {
        put_stop(scout, kind);
    }
}

void scout_arrive_at_code(struct scout *scout, const struct audit_event *event)
{
    if (scout) {
        put_stop(scout, STOP_NEW_CODE);
        scout_note_frame_news(scout, ITEM_CODE, event->code.physical);
        buffer_append(&scout->block, &event->code.address, sizeof(event->code.address));
    }
}

void scout_leave(struct scout *scout)
{
    if (scout_is_at_stop(scout)) {
        put_item(scout, ITEM_LEAVE, NULL, 0);
        scout->is_at_stop = false;
    }
}

bool scout_is_at_stop(const struct scout *scout)
{
    return scout && scout->is_at_stop;
}

void scout_note_page(struct scout *scout, struct place place, const uint8_t *page)
{
    if (scout_is_at_stop(scout)) {
        make_room(scout);
        sights_record(scout->sights, place, page, &scout->block);
    }
}

bool scout_lacks_page(const struct scout *scout, struct place place)
{
    const uint8_t *page;
    return scout_is_at_stop(scout) && !sights_find(scout->sights, place, &page);
}

void scout_note_unseen(struct scout *scout)
{
    if (scout) {
        put_item(scout, ITEM_UNSEEN, NULL, 0);
    }
}

void scout_note_late_start(struct scout *scout)
{
    if (!scout_is_at_stop(scout)) {
        scout_note_unseen(scout);
    }
}

void scout_note_hook(struct scout *scout, gva_t address, bool is_added)
{
    if (scout) {
        put_item(scout, is_added ? ITEM_HOOK : ITEM_UNHOOK, &address, sizeof(address));
    }
    if (is_added) {
        scout_note_late_start(scout);
    }
}

void scout_note_audit(struct scout *scout)
{
    scout_note_frame_news(scout, ITEM_AUDIT, 0);
    scout_note_late_start(scout);
}

void scout_note_frame_news(struct scout *scout, enum part_item kind, gpa_t address)
{
    put_item(scout, kind, &address, sizeof(address));
}

void scout_note_leap(struct scout *scout)
{
    if (scout) {
        put_item(scout, ITEM_LEAP, NULL, 0);
    }
}

void scout_note_output(struct scout *scout, enum part_item kind, bool is_sent, const uint8_t *bytes,
                       size_t size)
{
    if (scout) {
        const struct replay *replay = scout->replay;
        struct output_item item = {replay_position(replay), replay_elapsed(replay), is_sent, size};
        put_item(scout, kind, &item, sizeof(item));
        buffer_append(&scout->block, bytes, size);
    }
}

static void put_end(struct scout *scout)
{
    const struct replay_digests *digests = &scout->replay->digests;
    put_stop(scout, STOP_END);
    put_item(scout, ITEM_DIGESTS, digests->memory, MEMORY_DIGEST_SIZE);
    buffer_append(&scout->block, &(uint8_t){digests->disk_count}, sizeof(uint8_t));
    buffer_append(&scout->block, digests->disks, digests->disk_count * DISK_DIGEST_SIZE);
}

/* Returns whether it has come to the start of the next segment. */
static bool run_segment(struct scout *scout)
{
    struct replay *replay = scout->replay;
    while (!replay->failure && !replay->stop_requested) {
        if (replay->complete) {
            put_end(scout);
            return false;
        }
        put_stop(scout, STOP_PAUSE);
        struct position here = replay_position(replay);
        if (!position_before(here, scout->end)) {
            return true;
        }
        scout_leave(scout);
        struct position next = {here.branches + BRANCHES_PER_PAUSE, 0};
        next = position_before(next, scout->end) ? next : scout->end;
        replay_go(replay, (struct destination){next, UINT64_MAX});
    }
    return false;
}

void scout_run(struct replay *replay)
{
    while (run_segment(replay->scout) && replay->scout->sequel) {
        replay->scout->sequel(replay->scout->context);
    }
}

struct error *replay_begin_part(struct replay *replay, uint64_t segment, struct part_writer *writer,
                                part_sequel_fn *sequel, void *context)
{
    replay->mode = REPLAY_SEEKING_TO_THE_FINISH;
    struct segment next = {.position = POSITION_END};
    struct error *error = segment < replay->recording->last_segment
                              ? reader_segment(replay->reader, segment + 1, &next)
                              : NULL;
    if (!error && segment != replay->recording->segment.number) {
        error = replay_enter_segment(replay, segment);
    }
    /* What the log has at the first position belongs to the part before. */
    if (!error) {
        replay_go(replay, (struct destination){replay_position(replay), UINT64_MAX});
    }
    replay->mode = REPLAY_OBSERVED;
    struct scout scout = {replay, writer,  next.position,
                          sequel, context, .sights = sights_create()};
    replay->scout = alloc_copy(&scout, sizeof(scout));
    if (!error) {
        hooks_start_afresh(replay);
    }
    return error;
}

struct error *replay_finish_part(struct replay *replay)
{
    struct scout *scout = replay->scout;
    scout_leave(scout);
    write_block(scout, true);
    auditing_follow_all(replay, false);
    struct error *error = scout->failure;
    scout->failure = NULL;
    scout_destroy(scout);
    replay->scout = NULL;
    return error;
}

bool replay_is_scouting(const struct replay *replay)
{
    return replay->scout != NULL;
}

void scout_destroy(struct scout *scout)
{
    if (scout) {
        sights_destroy(scout->sights);
        buffer_free(&scout->block);
        error_free(scout->failure);
        free(scout);
    }
}
