#include "replayer/rounds.h"

#include "base/alloc.h"
#include "proto/batch.h"
#include "proto/part_file.h"

#include <stdlib.h>
#include <string.h>

#define MAX_HOOKS (1U << 24)
#define MAX_NEWS (1U << 26)

/* A guest can do more than this between two stops. The part is then taken to end there. */
#define MAX_PASSING_SIZE GIB
#define MAX_NEWS_ON_WAY (1U << 22)

void rounds_open(struct rounds *rounds, struct part_reader *part)
{
    *rounds = (struct rounds){.part = part, .sights = sights_create()};
}

void rounds_close(struct rounds *rounds)
{
    part_reader_close(rounds->part);
    buffer_free(&rounds->passing);
    sights_destroy(rounds->sights);
    free(rounds->hooked);
    free(rounds->news);
    *rounds = (struct rounds){0};
}

/* The index of the first hook that is not below `address`. */
static size_t find_hook(const struct rounds *rounds, gva_t address)
{
    size_t low = 0;
    for (size_t high = rounds->hooked_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (rounds->hooked[middle] < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

bool rounds_is_hooked(const struct rounds *rounds, gva_t address)
{
    size_t index = find_hook(rounds, address);
    return index < rounds->hooked_count && rounds->hooked[index] == address;
}

static bool change_hook(struct rounds *rounds, enum part_item kind)
{
    gva_t address = cursor_u64(&rounds->block);
    if (kind == ITEM_HOOK ? rounds->hooked_count == MAX_HOOKS
                          : !rounds_is_hooked(rounds, address)) {
        return false;
    }
    rounds->hooked = alloc_grow(rounds->hooked, &rounds->hooked_capacity, rounds->hooked_count + 1,
                                sizeof(gva_t));
    size_t index = find_hook(rounds, address);
    gva_t *place = &rounds->hooked[index];
    if (kind == ITEM_HOOK) {
        memmove(place + 1, place, (rounds->hooked_count++ - index) * sizeof(gva_t));
        *place = address;
    } else {
        memmove(place, place + 1, (--rounds->hooked_count - index) * sizeof(gva_t));
    }
    rounds->hook_changes++;
    return true;
}

static void take_fields(struct cursor *item, void *fields, size_t size)
{
    const uint8_t *bytes = cursor_take(item, size);
    if (bytes) {
        memcpy(fields, bytes, size);
    }
}

struct passing rounds_take_passing(struct cursor *items)
{
    struct passing passing = {.kind = cursor_u8(items)};
    take_fields(items, &passing.output, sizeof(passing.output));
    passing.bytes = cursor_take(items, passing.output.size);
    return passing;
}

static bool keep_passing(struct rounds *rounds)
{
    struct cursor *block = &rounds->block;
    size_t start = block->offset - sizeof(uint8_t);
    cursor_seek(block, start);
    if (!rounds_take_passing(block).bytes) {
        return false;
    }
    buffer_append(&rounds->passing, block->data + start, block->offset - start);
    rounds->has_ended = rounds->passing.size > MAX_PASSING_SIZE;
    return true;
}

static bool keep_news(struct rounds *rounds, enum part_item kind)
{
    if (rounds->news_count == MAX_NEWS) {
        return false;
    }
    struct frame_news news = {kind, cursor_u64(&rounds->block)};
    rounds->news =
        alloc_grow(rounds->news, &rounds->news_capacity, rounds->news_count + 1, sizeof(news));
    rounds->news[rounds->news_count++] = news;
    if (kind == ITEM_CODE) {
        rounds->code = (struct audit_event){AUDIT_NEW_CODE,
                                            .code = {cursor_u64(&rounds->block), news.address}};
    }
    return true;
}

static bool take_digests(struct cursor *item, struct replay_digests *digests)
{
    take_fields(item, digests->memory, MEMORY_DIGEST_SIZE);
    digests->disk_count = cursor_u8(item);
    if (digests->disk_count > ARRAY_SIZE(digests->disks)) {
        return false;
    }
    take_fields(item, digests->disks, digests->disk_count * DISK_DIGEST_SIZE);
    return true;
}

/* These two return false for an item that is wrong, or has no business there. */
static bool take_on_way(struct rounds *rounds, enum part_item kind)
{
    switch (kind) {
    case ITEM_STOP:
        take_fields(&rounds->block, &rounds->stop, sizeof(rounds->stop));
        return rounds->stop.kind <= STOP_NEW_CODE && rounds->stop.position.branches <= MAX_BRANCHES;
    case ITEM_HOOK:
    case ITEM_UNHOOK:
        return change_hook(rounds, kind);
    case ITEM_CONSOLE:
    case ITEM_FRAME:
        return keep_passing(rounds);
    case ITEM_UNSEEN:
        rounds->has_unseen = true;
        return true;
    case ITEM_LEAP:
        rounds->has_leap = true;
        return true;
    case ITEM_AUDIT:
    case ITEM_FOLLOW:
    case ITEM_STORE:
        rounds->has_ended = rounds->news_count == MAX_NEWS_ON_WAY;
        return keep_news(rounds, kind);
    default:
        return false;
    }
}

static bool take_at_stop(struct rounds *rounds, enum part_item kind)
{
    switch (kind) {
    case ITEM_SIGHT:
        sights_apply(rounds->sights, &rounds->block);
        return true;
    case ITEM_HOOK:
    case ITEM_UNHOOK:
        return change_hook(rounds, kind);
    case ITEM_AUDIT:
    case ITEM_FOLLOW:
    case ITEM_CODE:
        return keep_news(rounds, kind);
    case ITEM_DIGESTS:
        return take_digests(&rounds->block, &rounds->digests);
    default:
        return kind == ITEM_LEAVE;
    }
}

static struct error *read_through(struct rounds *rounds, enum part_item last,
                                  bool (*take)(struct rounds *, enum part_item))
{
    for (enum part_item kind = 0; kind != last && !rounds->has_ended;) {
        if (cursor_remaining(&rounds->block) > 0) {
            kind = cursor_u8(&rounds->block);
            if (!take(rounds, kind) || rounds->block.failed) {
                return part_damaged(rounds->part, "an item is malformed");
            }
        } else if (rounds->is_in_last_block) {
            rounds->has_ended = true;
        } else {
            struct error *error =
                part_read_block(rounds->part, &rounds->block, &rounds->is_in_last_block);
            if (error) {
                return error;
            }
        }
    }
    return NULL;
}

struct error *rounds_read_way(struct rounds *rounds)
{
    rounds->passing.size = 0;
    rounds->has_unseen = false;
    rounds->has_leap = false;
    rounds->news_count = 0;
    sights_next_stop(rounds->sights);
    return read_through(rounds, ITEM_STOP, take_on_way);
}

struct error *rounds_read_stop(struct rounds *rounds)
{
    return read_through(rounds, ITEM_LEAVE, take_at_stop);
}
