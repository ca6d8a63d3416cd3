#include "replayer/gdb/points.h"

#include "base/alloc.h"

#include <stdlib.h>

void points_request(struct points *points, enum point_type type, gva_t address, uint64_t size,
                    bool is_wanted)
{
    for (size_t i = 0; i < points->count; i++) {
        struct point *point = points->items[i];
        if (point->type == type && point->address == address && point->size == size) {
            point->is_wanted = is_wanted;
            return;
        }
    }
    if (is_wanted) {
        struct point point = {type, address, size, .is_wanted = true, .owner = points};
        points->items =
            alloc_grow(points->items, &points->capacity, points->count + 1, sizeof(void *));
        points->items[points->count++] = alloc_copy(&point, sizeof(point));
    }
}

static void on_instruction(void *context)
{
    struct point *point = context;
    point->owner->on_hit(point->owner->listener, point, point->address);
}

static void on_access(void *context, gva_t address, uint64_t size, enum access access)
{
    (void)size;
    (void)access;
    struct point *point = context;
    bool starts_inside = address - point->address < point->size;
    point->owner->on_hit(point->owner->listener, point, starts_inside ? address : point->address);
}

static struct hook *add_hook(struct replay *replay, struct point *point)
{
    static const enum access accesses[POINT_TYPE_COUNT] = {
        [POINT_WRITE] = ACCESS_WRITE,
        [POINT_READ] = ACCESS_READ,
        [POINT_ACCESS] = ACCESS_READ | ACCESS_WRITE,
    };
    return point_is_breakpoint(point->type)
               ? hook_instruction(replay, point->address, on_instruction, point)
               : hook_memory(replay, point->address, point->size, accesses[point->type], on_access,
                             point);
}

static void destroy(struct points *points, struct point *point)
{
    if (point->hook) {
        hook_remove(points->replay, point->hook);
    }
    free(point);
}

static bool breaks_at(const struct point *point, gva_t address)
{
    return point->hook && point_is_breakpoint(point->type) && point->address == address;
}

void points_apply(struct points *points, const gva_t *stepped_over)
{
    size_t kept = 0;
    for (size_t i = 0; i < points->count; i++) {
        struct point *point = points->items[i];
        if (!point->is_wanted && !(stepped_over && breaks_at(point, *stepped_over))) {
            destroy(points, point);
            continue;
        }
        if (!point->hook) {
            point->hook = add_hook(points->replay, point);
        }
        points->items[kept++] = point;
    }
    points->count = kept;
}

bool points_break_at(const struct points *points, gva_t address)
{
    for (size_t i = 0; i < points->count; i++) {
        if (breaks_at(points->items[i], address)) {
            return true;
        }
    }
    return false;
}

bool points_watch_anything(const struct points *points)
{
    for (size_t i = 0; i < points->count; i++) {
        if (!point_is_breakpoint(points->items[i]->type)) {
            return true;
        }
    }
    return false;
}

void points_clear(struct points *points)
{
    for (size_t i = 0; i < points->count; i++) {
        destroy(points, points->items[i]);
    }
    free(points->items);
    points->items = NULL;
    points->count = points->capacity = 0;
}
