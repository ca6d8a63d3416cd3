#include "stores/push.h"

#include "base/clock.h"
#include "stores/inventory.h"
#include "stores/spool.h"
#include "stores/stored.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#define PROGRESS_INTERVAL (NS_PER_SECOND / 4)

struct push {
    const struct push_settings *settings;
    struct spool spool;
    uint64_t intact_from; /* the file may have holes before this */
    struct inventory inventory;
    struct delivery *delivery;
    struct error *loss; /* the first range that neither the file nor a store has */

    pthread_mutex_t lock; /* of what follows */
    struct store_set sources;
    struct stored *stored; /* once it is needed */
};

/* A further copy of what the file has dropped is made from the stores. */
static struct error *read_from_stores(struct push *push, const struct object *object,
                                      uint8_t *bytes)
{
    struct error *error = NULL;
    pthread_mutex_lock(&push->lock);
    if (!push->stored) {
        push->sources = *push->settings->placement.stores;
        push->sources.has_choice = true;
        push->sources.choice = push->spool.recording;
        push->stored = stored_create(&push->sources, push->settings->placement.notify);
    }
    if (stored_size(push->stored) < object->end) {
        error = stored_refresh(push->stored);
    }
    if (!error) {
        error = stored_read(push->stored, object->start, bytes, object->end - object->start);
    }
    pthread_mutex_unlock(&push->lock);
    spool_blank_hint(object, bytes);
    return error;
}

static struct error *read_object(void *context, const struct object *object, uint8_t *bytes)
{
    struct push *push = context;
    bool is_dropped = object->kind == OBJECT_DATA && object->start < push->intact_from;
    return is_dropped || object->end > push->spool.size ? read_from_stores(push, object, bytes)
                                                        : spool_read(&push->spool, object, bytes);
}

static struct error *occupied(const struct inventory *inventory, const struct store_set *stores)
{
    return error_new(ERROR_FAILED, "%s holds another recording; give each a folder of its own",
                     store_url(stores->items[inventory->listed.items[0].store]));
}

struct error *push_check_vacant(const struct store_set *stores)
{
    struct inventory inventory = {0};
    for (size_t i = 0; i < stores->count && !inventory.listed.count; i++) {
        /* The push meets the same failures, and reports them. */
        error_free(inventory_list(&inventory, stores, i));
    }
    struct error *error = inventory.listed.count ? occupied(&inventory, stores) : NULL;
    inventory_free(&inventory);
    return error;
}

static struct error *take_inventory(struct push *push)
{
    const struct placement *placement = &push->settings->placement;
    struct inventory *inventory = &push->inventory;
    for (size_t i = 0; i < placement->stores->count; i++) {
        struct error *error = inventory_list(inventory, placement->stores, i);
        /* Credentials that can only add are normal. Other failures recur when something is sent. */
        if (error && error->number != EACCES && placement->stores->count > 1) {
            store_tell(placement->notify, "warning: %s", error->message);
        }
        error_free(error);
    }
    inventory_select(inventory, push->spool.recording, UINT64_MAX);
    if (inventory->listed.count && !inventory->ranges.count && !inventory->hints.count) {
        return occupied(inventory, placement->stores);
    }
    return NULL;
}

static void add_parcel(struct push *push, struct object object, const struct copy_list *copies)
{
    struct parcel parcel = {.object = object};
    for (size_t i = 0; i < copies->count; i++) {
        const struct copy *copy = &copies->items[i];
        if (object_equal(&copy->object, &object)) {
            *(copy->is_whole ? &parcel.holders : &parcel.barred) |= BIT(copy->store);
        }
    }
    delivery_add(push->delivery, parcel);
}

/* Whether the stores were given bytes that the file has dropped since. */
static bool stores_have_past(const struct push *push)
{
    const struct inventory *inventory = &push->inventory;
    return inventory->has_past && inventory->ranges.items[0].object.start < push->intact_from;
}

/* Adds what comes first in a range that no store has, and returns where it ends. */
static uint64_t fill_gap(struct push *push, uint64_t start, uint64_t end)
{
    bool is_dropped = start < push->intact_from;
    end = min_u64(end, is_dropped ? push->intact_from : push->spool.size);
    if (is_dropped && stores_have_past(push)) {
        push->loss = push->loss
                         ?: error_new(ERROR_DAMAGED,
                                      "no store that was listed has the bytes from %" PRIu64
                                      " to %" PRIu64 ", and %s has dropped them",
                                      start, end, push->spool.name);
        return end;
    }
    struct object object =
        spool_cut(&push->spool, is_dropped ? OBJECT_REMAINS : OBJECT_DATA, start, end);
    delivery_add(push->delivery, (struct parcel){.object = object});
    return object.end;
}

/* Objects that exist keep their ranges, so a further copy has the name of the first. */
static void plan(struct push *push)
{
    struct copy_list found = {0};
    for (uint64_t offset = 0; offset < push->spool.size;) {
        uint64_t end = inventory_find(&push->inventory, offset, &found);
        if (found.count) {
            add_parcel(push, found.items[0].object, &found);
            offset = found.items[0].object.end;
        } else {
            offset = fill_gap(push, offset, end);
        }
    }
    free(found.items);
    if (push->spool.hint.latest) {
        add_parcel(push, spool_hint(&push->spool), &push->inventory.hints);
    }
}

static struct error *await_delivery(struct push *push, struct push_result *result)
{
    const struct push_settings *settings = push->settings;
    for (;;) {
        struct delivery_state state = delivery_wait(push->delivery, PROGRESS_INTERVAL);
        result->sent_objects = state.sent_objects;
        result->sent_bytes = state.sent_bytes;
        if (state.is_done) {
            return NULL;
        }
        if (state.is_hopeless || clock_monotonic() - state.last_success > settings->timeout) {
            return error_wrap(delivery_explain(push->delivery), "%s is not all stored, and %s",
                              push->spool.name, settings->remedy);
        }
        if (settings->show_progress && state.oldest.object.kind != OBJECT_HINT) {
            settings->show_progress(settings->context, state.oldest.object.start, result->size);
        }
    }
}

struct error *push_file(int fd, const char *name, const struct push_settings *settings,
                        struct push_result *result)
{
    struct push push = {.settings = settings, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct error *error = spool_open(&push.spool, fd, name);
    *result = (struct push_result){.recording = push.spool.recording, .size = push.spool.size};
    uint64_t first_kept = push.spool.hint.first_kept;
    push.intact_from = first_kept == HINT_ALL_KEPT ? 0 : min_u64(first_kept, push.spool.size);
    if (!error) {
        error = take_inventory(&push);
    }
    if (!error) {
        error = delivery_start(&settings->placement, read_object, &push, &push.delivery);
    }
    if (!error) {
        plan(&push);
        error = await_delivery(&push, result);
    }
    delivery_destroy(push.delivery);
    stored_destroy(push.stored);
    inventory_free(&push.inventory);
    return error_first(error, push.loss);
}
