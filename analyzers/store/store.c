#include "analyzers/store/store.h"

#include "analyzers/map.h"
#include "analyzers/store/journal.h"
#include "base/alloc.h"

#include <stdlib.h>

struct store {
    struct journal journal;
    struct map open_flows;
};

struct filter {
    struct position until;
    uint64_t types;
    struct event_sink sink;
};

#define FLOW_STARTS (BIT(EVENT_TRANSFER) | BIT(EVENT_CONNECT))
#define FLOW_ENDS (BIT(EVENT_COMPLETE) | BIT(EVENT_CANCEL))

struct store *store_create(void)
{
    return alloc_zeroed(sizeof(struct store));
}

static void append(void *context, const struct guest_event *event)
{
    struct store *store = context;
    struct guest_event copy = *event;
    if (BIT(event->type) & FLOW_STARTS) {
        map_put_u64(&store->open_flows, event->flow, alloc_copy(event, sizeof(*event)));
    } else if (BIT(event->type) & FLOW_ENDS) {
        struct guest_event *start = map_take_u64(&store->open_flows, event->flow);
        if (start) {
            copy.source = start->source;
            copy.object = start->object;
        }
        free(start);
    }
    journal_append(&store->journal, &copy);
}

struct event_sink store_sink(struct store *store)
{
    return (struct event_sink){append, store};
}

struct error *store_finish(struct store *store)
{
    map_free(&store->open_flows, free);
    return NULL;
}

void store_close(struct store *store)
{
    if (store) {
        journal_free(&store->journal);
        free(store);
    }
}

static void pass(void *context, const struct guest_event *event)
{
    const struct filter *filter = context;
    if ((BIT(event->type) & filter->types) &&
        !position_before(filter->until, event->occasion.position)) {
        filter->sink.handle(filter->sink.context, event);
    }
}

static struct error *play(struct store *store, struct filter filter)
{
    journal_play(&store->journal, (struct event_sink){pass, &filter});
    return NULL;
}

struct error *store_play(struct store *store, struct position until, struct event_sink sink)
{
    return play(store, (struct filter){until, UINT64_MAX, sink});
}

struct reversal {
    struct journal *events;
    size_t count;
    size_t capacity;
};

static void set_aside(void *context, const struct guest_event *event)
{
    struct reversal *reversal = context;
    reversal->events = alloc_grow(reversal->events, &reversal->capacity, reversal->count + 1,
                                  sizeof(*reversal->events));
    reversal->events[reversal->count] = (struct journal){0};
    journal_append(&reversal->events[reversal->count++], event);
}

struct error *store_play_backwards(struct store *store, struct position until,
                                   struct event_sink sink)
{
    struct reversal reversal = {0};
    struct error *error = store_play(store, until, (struct event_sink){set_aside, &reversal});
    while (reversal.count > 0) {
        journal_play(&reversal.events[--reversal.count], sink);
        journal_free(&reversal.events[reversal.count]);
    }
    free(reversal.events);
    return error;
}

struct error *store_play_names(struct store *store, struct event_sink sink)
{
    return play(store, (struct filter){POSITION_END, BIT(EVENT_NAME) | BIT(EVENT_SYMLINK), sink});
}

struct error *store_play_objects(struct store *store, struct position until, struct event_sink sink)
{
    return play(store, (struct filter){until, ~(FLOW_STARTS | FLOW_ENDS), sink});
}

struct search {
    uint64_t time;
    struct position *position;
};

static void note_position(void *context, const struct guest_event *event)
{
    struct search *search = context;
    if (event->occasion.time < search->time) {
        *search->position = event->occasion.position;
    }
}

struct error *store_position_before(struct store *store, uint64_t time, struct position *position)
{
    *position = (struct position){0};
    struct search search = {time, position};
    return store_play(store, POSITION_END, (struct event_sink){note_position, &search});
}
