#include "analyzers/diffusion/propagation.h"

#include "analyzers/map.h"
#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct flow;
TAILQ_HEAD(flow_list, flow);

struct node {
    struct holder holder; /* first, so that a holder is its node */
    bool is_classified;
    bool has_reported_removal;
    struct flow_list inflows;
    struct flow_list outflows;
    /* For searches: the last one that came here, and the way back to where it began. */
    uint64_t search;
    struct flow *onward;
    struct node *next_in_search;
};

struct flow {
    struct node *source;
    struct node *destination;
    bool is_connection;
    struct occasion opening;
    TAILQ_ENTRY(flow) as_inflow;
    TAILQ_ENTRY(flow) as_outflow;
    TAILQ_ENTRY(flow) in_order;
};

struct propagation {
    struct finding_sink sink;
    struct occasion now;
    bool is_finishing;
    struct map nodes;
    struct map flows;
    struct flow_list open_flows;
    struct map reported; /* edges and gaps, each of which is reported once */
    uint64_t search_count;
    struct holder **history;
    size_t history_count;
    size_t history_capacity;
};

static void report(struct propagation *propagation, struct finding finding)
{
    propagation->sink.handle(propagation->sink.context, &finding);
}

static bool is_first_report(struct propagation *propagation, const void *key, size_t key_size)
{
    bool is_first = !map_get(&propagation->reported, key, key_size);
    if (is_first) {
        map_put(&propagation->reported, key, key_size, propagation);
    }
    return is_first;
}

static bool is_new_edge(struct propagation *propagation, const struct node *source,
                        const struct node *destination)
{
    const object_id edge[] = {source->holder.id, destination->holder.id};
    return is_first_report(propagation, edge, sizeof(edge));
}

static char *copy_path(const char *path)
{
    return path ? alloc_string(path) : NULL;
}

/* A process can change its user and its command unannounced, and shows that when it acts. */
static void update_process(struct node *node, const struct actor *actor)
{
    struct object_facts *facts = &node->holder.facts;
    if (facts->kind == OBJECT_PROCESS && facts->process.pid == actor->pid) {
        facts->process = *actor;
    }
}

static void classify(struct propagation *propagation, struct node *node, const struct node *source,
                     struct occasion occasion)
{
    struct holder *holder = &node->holder;
    node->is_classified = true;
    holder->from = source ? &source->holder : NULL;
    holder->since = occasion;
    holder->first_path = copy_path(holder->path);
    holder->is_unfinished = propagation->is_finishing;
    propagation->history = alloc_grow(propagation->history, &propagation->history_capacity,
                                      propagation->history_count + 1, sizeof(struct holder *));
    propagation->history[propagation->history_count++] = holder;
    report(propagation, (struct finding){FINDING_ADD, occasion, holder, holder->from, NULL});
}

/* Moves data along one flow, whose source is classified. */
static void cross(struct propagation *propagation, const struct flow *flow)
{
    struct node *destination = flow->destination;
    if (flow->source == destination || !is_new_edge(propagation, flow->source, destination)) {
        return;
    }
    struct occasion occasion = propagation->now;
    memcpy(occasion.via, flow->opening.via, sizeof(occasion.via));
    if (!flow->is_connection) {
        occasion.actor = flow->opening.actor;
    }
    update_process(destination, &occasion.actor);
    if (!destination->is_classified) {
        classify(propagation, destination, flow->source, occasion);
    } else if (!flow->is_connection || flow->source->holder.from != &destination->holder) {
        /* The way back along a two-way connection is no news. */
        report(propagation, (struct finding){FINDING_FLOW, occasion, &destination->holder,
                                             &flow->source->holder, NULL});
    }
}

/* Crosses the connections of all objects that were classified from index `first` on. */
static void spread(struct propagation *propagation, size_t first)
{
    for (size_t i = first; i < propagation->history_count; i++) {
        const struct node *node = (const struct node *)propagation->history[i];
        const struct flow *flow;
        TAILQ_FOREACH(flow, &node->outflows, as_outflow)
        {
            if (flow->is_connection) {
                cross(propagation, flow);
            }
        }
    }
}

/* Returns the first flow of a shortest open chain from a classified object to `target`. */
static const struct flow *find_open_chain(struct propagation *propagation, struct node *target)
{
    uint64_t search = ++propagation->search_count;
    target->search = search;
    target->onward = NULL;
    target->next_in_search = NULL;
    struct node *last = target;
    for (const struct node *node = target; node; node = node->next_in_search) {
        struct flow *flow;
        TAILQ_FOREACH(flow, &node->inflows, as_inflow)
        {
            struct node *source = flow->source;
            if (source->is_classified) {
                return flow;
            }
            if (source->search != search) {
                source->search = search;
                source->onward = flow;
                source->next_in_search = NULL;
                last->next_in_search = source;
                last = source;
            }
        }
    }
    return NULL;
}

/* Whether the object holds classified data, counting what open flows may have brought it. */
static bool settle(struct propagation *propagation, struct node *node)
{
    if (!node->is_classified) {
        size_t first = propagation->history_count;
        const struct flow *flow = find_open_chain(propagation, node);
        for (; flow; flow = flow->destination->onward) {
            cross(propagation, flow);
        }
        spread(propagation, first);
    }
    return node->is_classified;
}

static void take_effect(struct propagation *propagation, const struct flow *flow, uint64_t bytes)
{
    if (settle(propagation, flow->source)) {
        size_t first = propagation->history_count;
        flow->destination->holder.bytes += bytes;
        cross(propagation, flow);
        spread(propagation, first);
    }
}

static void open_flow(struct propagation *propagation, const struct guest_event *event)
{
    struct node *source = map_get_u64(&propagation->nodes, event->source);
    struct node *destination = map_get_u64(&propagation->nodes, event->object);
    if (!source || !destination) {
        return;
    }
    struct flow *flow = alloc_zeroed(sizeof(*flow));
    flow->source = source;
    flow->destination = destination;
    flow->is_connection = event->type == EVENT_CONNECT;
    flow->opening = event->occasion;
    map_put_u64(&propagation->flows, event->flow, flow);
    TAILQ_INSERT_TAIL(&source->outflows, flow, as_outflow);
    TAILQ_INSERT_TAIL(&destination->inflows, flow, as_inflow);
    TAILQ_INSERT_TAIL(&propagation->open_flows, flow, in_order);
    if (flow->is_connection && source->is_classified) {
        take_effect(propagation, flow, 0);
    }
}

static void end_flow(struct propagation *propagation, const struct guest_event *event)
{
    struct flow *flow = map_take_u64(&propagation->flows, event->flow);
    if (!flow) {
        return;
    }
    TAILQ_REMOVE(&flow->source->outflows, flow, as_outflow);
    TAILQ_REMOVE(&flow->destination->inflows, flow, as_inflow);
    TAILQ_REMOVE(&propagation->open_flows, flow, in_order);
    if (event->type == EVENT_COMPLETE) {
        take_effect(propagation, flow, event->bytes);
    }
    free(flow);
}

static void describe(struct propagation *propagation, const struct guest_event *event)
{
    struct node *node = map_get_u64(&propagation->nodes, event->object);
    if (!node) {
        node = alloc_zeroed(sizeof(*node));
        node->holder.id = event->object;
        TAILQ_INIT(&node->inflows);
        TAILQ_INIT(&node->outflows);
        map_put_u64(&propagation->nodes, event->object, node);
    }
    struct holder *holder = &node->holder;
    char *old_path = holder->path;
    struct actor old_process = holder->facts.process;
    holder->facts = *event->facts;
    holder->path = copy_path(event->path);
    if (event->type == EVENT_RENAME) {
        /* A file that was made without a name can be given one. */
        holder->is_unlinked = false;
        if (node->is_classified) {
            report(propagation, (struct finding){FINDING_RENAME, event->occasion, holder, NULL,
                                                 old_path ? old_path : old_process.command});
        }
    }
    free(old_path);
}

static void free_node(void *value)
{
    struct node *node = value;
    free(node->holder.path);
    free(node->holder.first_path);
    free(node);
}

static void remove_object(struct propagation *propagation, const struct guest_event *event)
{
    struct node *node = map_get_u64(&propagation->nodes, event->object);
    if (!node) {
        return;
    }
    node->holder.is_unlinked |= event->type == EVENT_UNLINK;
    node->holder.is_destroyed |= event->type == EVENT_DESTROY;
    if (node->is_classified && !node->has_reported_removal) {
        node->has_reported_removal = true;
        update_process(node, &event->occasion.actor);
        report(propagation,
               (struct finding){FINDING_REMOVE, event->occasion, &node->holder, NULL, NULL});
    }
    if (node->holder.is_destroyed && !node->is_classified && TAILQ_EMPTY(&node->inflows) &&
        TAILQ_EMPTY(&node->outflows)) {
        free_node(map_take_u64(&propagation->nodes, event->object));
    }
}

static void handle_gap(struct propagation *propagation, const struct guest_event *event)
{
    struct node *exposed = map_get_u64(&propagation->nodes, event->source);
    if (event->source && (!exposed || !settle(propagation, exposed))) {
        return;
    }
    struct {
        object_id process;
        object_id exposed;
        char via[OPERATION_SIZE];
    } key = {event->object, event->source, ""};
    memcpy(key.via, event->occasion.via, sizeof(key.via));
    if (is_first_report(propagation, &key, sizeof(key))) {
        report(propagation, (struct finding){FINDING_GAP, event->occasion,
                                             exposed ? &exposed->holder : NULL, NULL, NULL});
    }
}

void propagation_handle(struct propagation *propagation, const struct guest_event *event)
{
    propagation->now = event->occasion;
    switch (event->type) {
    case EVENT_DESCRIBE:
    case EVENT_RENAME:
        describe(propagation, event);
        break;
    case EVENT_UNLINK:
    case EVENT_DESTROY:
        remove_object(propagation, event);
        break;
    case EVENT_TRANSFER:
    case EVENT_CONNECT:
        open_flow(propagation, event);
        break;
    case EVENT_COMPLETE:
    case EVENT_CANCEL:
        end_flow(propagation, event);
        break;
    case EVENT_GAP:
        handle_gap(propagation, event);
        break;
    case EVENT_NAME:
    case EVENT_SYMLINK:
        break;
    }
}

void propagation_add_secret(struct propagation *propagation, object_id object)
{
    struct node *node = map_get_u64(&propagation->nodes, object);
    if (!node || node->is_classified || node->holder.is_destroyed) {
        return;
    }
    struct occasion occasion = propagation->now;
    strncpy(occasion.via, "secret", sizeof(occasion.via));
    size_t first = propagation->history_count;
    classify(propagation, node, NULL, occasion);
    spread(propagation, first);
}

void propagation_finish(struct propagation *propagation)
{
    propagation->is_finishing = true;
    const struct flow *flow;
    TAILQ_FOREACH(flow, &propagation->open_flows, in_order)
    {
        if (!flow->is_connection && flow->destination->holder.facts.kind != OBJECT_PROCESS) {
            take_effect(propagation, flow, 0);
        }
    }
}

const struct holder *const *propagation_history(const struct propagation *propagation,
                                                size_t *count)
{
    *count = propagation->history_count;
    return (const struct holder *const *)propagation->history;
}

struct propagation *propagation_create(struct finding_sink sink)
{
    struct propagation *propagation = alloc_zeroed(sizeof(*propagation));
    propagation->sink = sink;
    TAILQ_INIT(&propagation->open_flows);
    return propagation;
}

void propagation_destroy(struct propagation *propagation)
{
    map_free(&propagation->nodes, free_node);
    map_free(&propagation->flows, free);
    map_free(&propagation->reported, NULL);
    free(propagation->history);
    free(propagation);
}
