#include "analyzers/diffusion/propagation.h"

#include "base/alloc.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Indexes of flows or nodes. */
struct list {
    uint32_t *items;
    size_t count;
    size_t capacity;
};

/* "Near", "far", "in" and "out" are all as the question's direction sees them. */
struct state {
    label_set held;
    label_set possible; /* those, and the ones that open flows may have brought */
    /* These keep flows that have ended, until they are next looked at or full. */
    struct list inflows;
    struct list outflows;
    node_index first_giver;
    /* The last search that came here, and the way back to where it began. */
    flow_index onward;
    uint64_t search;
};

struct propagation {
    const struct timeline *timeline;
    bool is_forwards;
    step_index now;
    struct state *states;
    bool *is_open;
    struct map edges;
    struct map reported_gaps; /* to their labels */
    struct map other_gaps;
    struct list queue;
    uint64_t search_count;
    struct crossings found;
};

static void list_add(struct list *list, uint32_t item)
{
    list->items = alloc_grow(list->items, &list->capacity, list->count + 1, sizeof(item));
    list->items[list->count++] = item;
}

static const struct list *prune(const struct propagation *propagation, struct list *flows)
{
    size_t kept = 0;
    for (size_t i = 0; i < flows->count; i++) {
        if (propagation->is_open[flows->items[i]]) {
            flows->items[kept++] = flows->items[i];
        }
    }
    flows->count = kept;
    return flows;
}

/* Leaves a pruned list half empty, so that pruning takes constant time for each flow. */
static void add_open_flow(const struct propagation *propagation, struct list *flows,
                          flow_index flow)
{
    if (flows->count == flows->capacity) {
        prune(propagation, flows);
        flows->items = alloc_grow(flows->items, &flows->capacity, 2 * flows->count, sizeof(flow));
    }
    list_add(flows, flow);
}

static node_index near_end(const struct propagation *propagation, flow_index index)
{
    const struct flow *flow = &propagation->timeline->flows[index];
    return propagation->is_forwards ? flow->source : flow->destination;
}

static node_index far_end(const struct propagation *propagation, flow_index index)
{
    const struct flow *flow = &propagation->timeline->flows[index];
    return propagation->is_forwards ? flow->destination : flow->source;
}

static void report(struct propagation *propagation, struct crossing crossing)
{
    struct crossings *found = &propagation->found;
    found->items = alloc_grow(found->items, &found->capacity, found->count + 1, sizeof(crossing));
    crossing.step = propagation->now;
    found->items[found->count++] = crossing;
}

/* Makes labels possible at a node, and wherever open flows lead from there. */
static void anticipate(struct propagation *propagation, node_index first, label_set labels)
{
    if (!(labels & ~propagation->states[first].possible)) {
        return;
    }
    struct list *queue = &propagation->queue;
    propagation->states[first].possible |= labels;
    queue->count = 0;
    list_add(queue, first);
    for (size_t next = 0; next < queue->count; next++) {
        const struct list *flows =
            prune(propagation, &propagation->states[queue->items[next]].outflows);
        for (size_t i = 0; i < flows->count; i++) {
            node_index node = far_end(propagation, flows->items[i]);
            if (labels & ~propagation->states[node].possible) {
                propagation->states[node].possible |= labels;
                list_add(queue, node);
            }
        }
    }
}

static struct edge *find_edge(struct propagation *propagation, const struct flow *flow)
{
    const node_index ends[] = {flow->source, flow->destination};
    struct edge *edge = map_get(&propagation->edges, ends, sizeof(ends));
    if (!edge) {
        edge = arena_zeroed(&propagation->found.edges, sizeof(*edge));
        map_put(&propagation->edges, ends, sizeof(ends), edge);
    }
    return edge;
}

/* Carries what the near end holds along one flow. */
static void cross(struct propagation *propagation, flow_index index, uint64_t bytes)
{
    const struct flow *flow = &propagation->timeline->flows[index];
    node_index receiver = far_end(propagation, index);
    const struct state *near = &propagation->states[near_end(propagation, index)];
    struct state *far = &propagation->states[receiver];
    struct edge *edge = find_edge(propagation, flow);
    edge->bytes += bytes;
    label_set gained = near->held & ~far->held;
    bool is_way_back = flow->is_connection && !gained && near->first_giver == receiver;
    if (is_way_back || !(near->held & ~edge->labels)) {
        return;
    }
    report(propagation, (struct crossing){
                            .type = far->held ? FINDING_FLOW : FINDING_ADD,
                            .node = receiver,
                            .labels = near->held,
                            .gained = gained,
                            .flow = flow,
                            .edge = edge->labels ? NULL : edge,
                        });
    if (!far->held) {
        far->first_giver = near_end(propagation, index);
    }
    edge->labels |= near->held;
    far->held |= gained;
}

/* Crosses the connections of each object that gained a label in the crossings from `first` on. */
static void spread(struct propagation *propagation, size_t first)
{
    for (size_t next = first; propagation->is_forwards && next < propagation->found.count; next++) {
        struct crossing crossing = propagation->found.items[next];
        if (!crossing.gained) {
            continue;
        }
        const struct list *flows = prune(propagation, &propagation->states[crossing.node].outflows);
        for (size_t i = 0; i < flows->count; i++) {
            if (propagation->timeline->flows[flows->items[i]].is_connection) {
                cross(propagation, flows->items[i], 0);
            }
        }
    }
}

/*
 * Returns the first flow of a shortest open chain from a holder of `label` to `target`, where that
 * is possible and not held. There is one, since a flow that ends leaves what it brought as held.
 */
static flow_index find_open_chain(struct propagation *propagation, node_index target,
                                  label_set label)
{
    uint64_t search = ++propagation->search_count;
    struct list *queue = &propagation->queue;
    propagation->states[target].search = search;
    queue->count = 0;
    list_add(queue, target);
    for (size_t next = 0;; next++) {
        assert(next < queue->count);
        const struct list *flows =
            prune(propagation, &propagation->states[queue->items[next]].inflows);
        for (size_t i = 0; i < flows->count; i++) {
            node_index node = near_end(propagation, flows->items[i]);
            struct state *state = &propagation->states[node];
            if (state->held & label) {
                return flows->items[i];
            }
            if (state->possible & label && state->search != search) {
                state->search = search;
                state->onward = flows->items[i];
                list_add(queue, node);
            }
        }
    }
}

/* Lets open flows deliver all that they may have brought to a node, and returns its labels. */
static label_set settle(struct propagation *propagation, node_index node)
{
    const struct state *state = &propagation->states[node];
    while (state->possible != state->held) {
        size_t first = propagation->found.count;
        label_set label = label_bit(first_label(state->possible & ~state->held));
        flow_index flow = find_open_chain(propagation, node, label);
        cross(propagation, flow, 0);
        while (far_end(propagation, flow) != node) {
            flow = propagation->states[far_end(propagation, flow)].onward;
            cross(propagation, flow, 0);
        }
        spread(propagation, first);
    }
    return state->held;
}

static void take_effect(struct propagation *propagation, flow_index flow, uint64_t bytes)
{
    if (settle(propagation, near_end(propagation, flow))) {
        size_t first = propagation->found.count;
        cross(propagation, flow, bytes);
        spread(propagation, first);
    }
}

static void begin_flow(struct propagation *propagation, flow_index flow)
{
    struct state *near = &propagation->states[near_end(propagation, flow)];
    node_index far = far_end(propagation, flow);
    propagation->is_open[flow] = true;
    add_open_flow(propagation, &near->outflows, flow);
    add_open_flow(propagation, &propagation->states[far].inflows, flow);
    anticipate(propagation, far, near->possible);
    if (propagation->timeline->flows[flow].evidence) {
        /* Later, what open flows have brought here would be reported at another machine's step. */
        settle(propagation, near_end(propagation, flow));
    }
    if (propagation->is_forwards && propagation->timeline->flows[flow].is_connection &&
        near->held) {
        take_effect(propagation, flow, 0);
    }
}

static void stop_flow(struct propagation *propagation, flow_index index)
{
    node_index node = near_end(propagation, index);
    label_set labels = settle(propagation, node);
    const struct flow *flow = &propagation->timeline->flows[index];
    struct edge *edge = labels ? find_edge(propagation, flow) : NULL;
    if (edge && labels & ~edge->stopped_labels) {
        edge->stopped_labels |= labels;
        report(propagation,
               (struct crossing){
                   .type = FINDING_DECLASSIFY, .node = node, .labels = labels, .flow = flow});
    }
}

static void handle_flow(struct propagation *propagation, flow_index index, bool begins)
{
    const struct flow *flow = &propagation->timeline->flows[index];
    if (!flow->moves_data) {
        return;
    }
    if (flow->is_declassified) {
        if (!begins) {
            stop_flow(propagation, index);
        }
    } else if (begins) {
        begin_flow(propagation, index);
    } else {
        take_effect(propagation, index, flow->bytes);
        propagation->is_open[index] = false;
    }
}

/* Forwards a gap matters if it exposes a holder, and backwards if a holder is who acted. */
static void handle_gap(struct propagation *propagation, const struct note *gap)
{
    const struct timeline *timeline = propagation->timeline;
    node_index node = propagation->is_forwards ? gap->source : gap->object;
    label_set labels = node ? settle(propagation, node) : ~(label_set)0;
    struct {
        node_index process;
        node_index exposed;
        char via[OPERATION_SIZE];
    } key = {gap->object, gap->source, ""};
    memcpy(key.via, timeline->deeds[timeline->steps[gap->step].deed]->via, sizeof(key.via));
    label_set *reported = map_get(&propagation->reported_gaps, &key, sizeof(key));
    if (!labels) {
        if (!propagation->is_forwards) {
            map_put(&propagation->other_gaps, &key, sizeof(key), propagation);
        }
        return;
    }
    if (!reported) {
        reported = arena_zeroed(&propagation->found.edges, sizeof(*reported));
        map_put(&propagation->reported_gaps, &key, sizeof(key), reported);
        map_take(&propagation->other_gaps, &key, sizeof(key));
    }
    if (labels & ~*reported) {
        *reported |= labels;
        report(propagation, (struct crossing){.type = FINDING_GAP, .node = node, .labels = labels});
    }
}

static void take_step(struct propagation *propagation)
{
    const struct timeline *timeline = propagation->timeline;
    const struct step *step = &timeline->steps[propagation->now];
    if (step->type != STEP_NOTE) {
        handle_flow(propagation, step->subject,
                    (step->type == STEP_OPEN) == propagation->is_forwards);
    } else if (timeline->notes[step->subject].type == EVENT_GAP) {
        handle_gap(propagation, &timeline->notes[step->subject]);
    }
}

static void sow(struct propagation *propagation, const struct seed *seed)
{
    struct state *state = &propagation->states[seed->node];
    label_set gained = seed->labels & ~state->held;
    if (gained) {
        size_t first = propagation->found.count;
        report(propagation, (struct crossing){.type = state->held ? FINDING_FLOW : FINDING_ADD,
                                              .node = seed->node,
                                              .labels = gained,
                                              .gained = gained});
        state->held |= gained;
        anticipate(propagation, seed->node, gained);
        spread(propagation, first);
    }
}

static int compare_seeds(const void *first, const void *second)
{
    const struct seed *a = first;
    const struct seed *b = second;
    if (a->step != b->step) {
        return a->step < b->step ? -1 : 1;
    }
    return (a->node > b->node) - (a->node < b->node);
}

static void run(struct propagation *propagation, const struct seed *seeds, size_t seed_count)
{
    size_t step_count = propagation->timeline->step_count;
    size_t sown = 0;
    for (size_t i = 0; i < step_count; i++) {
        propagation->now = propagation->is_forwards ? i : step_count - 1 - i;
        take_step(propagation);
        while (sown < seed_count) {
            const struct seed *next =
                &seeds[propagation->is_forwards ? sown : seed_count - 1 - sown];
            if (next->step != propagation->now) {
                break;
            }
            sow(propagation, next);
            sown++;
        }
    }
}

struct crossings propagate(const struct timeline *timeline, enum question_direction direction,
                           struct seed *seeds, size_t seed_count)
{
    struct propagation propagation = {
        .timeline = timeline,
        .is_forwards = direction == QUESTION_FORWARDS,
        .states = alloc_zeroed((timeline->node_count + 1) * sizeof(struct state)),
        .is_open = alloc_zeroed((timeline->flow_count + 1) * sizeof(bool)),
    };
    if (seed_count > 0) {
        qsort(seeds, seed_count, sizeof(*seeds), compare_seeds);
    }
    run(&propagation, seeds, seed_count);
    propagation.found.other_gap_count = propagation.other_gaps.count;

    for (size_t i = 0; i < timeline->node_count; i++) {
        free(propagation.states[i].inflows.items);
        free(propagation.states[i].outflows.items);
    }
    free(propagation.states);
    free(propagation.is_open);
    free(propagation.queue.items);
    map_free(&propagation.edges, NULL);
    map_free(&propagation.reported_gaps, NULL);
    map_free(&propagation.other_gaps, NULL);
    return propagation.found;
}

void crossings_free(struct crossings *crossings)
{
    free(crossings->items);
    arena_free(&crossings->edges);
}
