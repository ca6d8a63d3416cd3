#include "analyzers/diffusion/merge.h"

#include "base/alloc.h"

#include <stdlib.h>

/* One end of a hop, among the steps of its machine. */
struct stop {
    const struct hop *hop;
    const struct hop_end *end;
};

/* How far the merge has got in one part. */
struct lane {
    struct merge_part *part;
    flow_index flow_offset;
    uint32_t deed_offset;
    uint32_t network_deed;
    step_index next_step;
    struct stop *stops;
    size_t stop_count;
    size_t stop_capacity;
    size_t next_stop;
    size_t inbound_count; /* hops that are on their way here */
};

struct merge {
    struct timeline *merged;
    struct lane *lanes;
    size_t lane_count;
    const struct hop *hops;
    struct flow *hop_flows;
};

static bool is_arrival(const struct stop *stop)
{
    return stop->end == &stop->hop->arrival;
}

static int compare_stops(const void *first, const void *second)
{
    const struct stop *a = first;
    const struct stop *b = second;
    if (!position_equal(a->end->position, b->end->position)) {
        return position_before(a->end->position, b->end->position) ? -1 : 1;
    }
    return (a->hop > b->hop) - (a->hop < b->hop);
}

static void add_stop(struct merge *merge, const struct hop *hop, const struct hop_end *end)
{
    struct lane *lane = &merge->lanes[end->part];
    lane->stops =
        alloc_grow(lane->stops, &lane->stop_capacity, lane->stop_count + 1, sizeof(struct stop));
    lane->stops[lane->stop_count++] = (struct stop){hop, end};
}

static uint32_t add_deed(struct timeline *merged, struct deed deed, size_t machine)
{
    deed.index = merged->deed_count++;
    deed.machine = machine;
    merged->deeds = alloc_grow(merged->deeds, &merged->deed_capacity, merged->deed_count,
                               sizeof(struct deed *));
    merged->deeds[deed.index] = arena_copy(&merged->arena, &deed, sizeof(deed));
    return deed.index;
}

/* Gives each part its ranges of numbers, and the merged timeline its room. */
static void lay_out(struct merge *merge, struct merge_part *parts, size_t hop_count)
{
    struct timeline *merged = merge->merged;
    for (size_t i = 0; i < merge->lane_count; i++) {
        const struct timeline *own = parts[i].timeline;
        struct lane *lane = &merge->lanes[i];
        *lane = (struct lane){
            .part = &parts[i],
            .flow_offset = merged->flow_count,
            .deed_offset = merged->deed_count,
        };
        for (size_t deed = 0; deed < own->deed_count; deed++) {
            add_deed(merged, *own->deeds[deed], i);
        }
        lane->network_deed = add_deed(merged, (struct deed){.via = "network"}, i);
        parts[i].node_offset = merged->node_count;
        parts[i].steps = alloc_zeroed((own->step_count + 1) * sizeof(step_index));
        merged->node_count += own->node_count;
        merged->flow_count += own->flow_count;
        merged->step_capacity += own->step_count;
        merged->note_capacity += own->note_count;
    }
    merged->step_capacity += 2 * hop_count;
    merged->steps = alloc_resize(NULL, merged->step_capacity + 1, sizeof(struct step));
    merged->notes = alloc_resize(NULL, merged->note_capacity + 1, sizeof(struct note));
    merged->nodes = alloc_zeroed((merged->node_count + 1) * sizeof(struct node));
    merged->flows = alloc_zeroed((merged->flow_count + hop_count + 1) * sizeof(struct flow));
    merge->hop_flows = merged->flows + merged->flow_count;
    merged->flow_count += hop_count;
}

static node_index merged_node(const struct lane *lane, node_index node)
{
    return node ? node + lane->part->node_offset : NO_OBJECT;
}

static void take_step(struct merge *merge, struct lane *lane)
{
    struct timeline *merged = merge->merged;
    struct step step = lane->part->timeline->steps[lane->next_step];
    step.deed += lane->deed_offset;
    if (step.type == STEP_NOTE) {
        struct note note = lane->part->timeline->notes[step.subject];
        note.step = merged->step_count;
        note.object = merged_node(lane, note.object);
        note.source = merged_node(lane, note.source);
        step.subject = merged->note_count++;
        merged->notes[step.subject] = note;
    } else {
        step.subject += lane->flow_offset;
    }
    lane->part->steps[lane->next_step++] = merged->step_count;
    merged->steps[merged->step_count++] = step;
}

static struct flow *flow_of(const struct merge *merge, const struct hop *hop)
{
    return &merge->hop_flows[hop - merge->hops];
}

static void take_stop(struct merge *merge, struct lane *lane)
{
    struct timeline *merged = merge->merged;
    const struct stop *stop = &lane->stops[lane->next_stop++];
    struct flow *flow = flow_of(merge, stop->hop);
    size_t *inbound_count = &merge->lanes[stop->hop->arrival.part].inbound_count;
    if (is_arrival(stop)) {
        *inbound_count -= flow->source != NO_OBJECT;
        flow->destination = merged_node(lane, stop->end->node);
        flow->closing = merged->step_count;
    } else {
        *inbound_count += flow->destination == NO_OBJECT;
        flow->source = merged_node(lane, stop->end->node);
        flow->opening = merged->step_count;
    }
    merged->steps[merged->step_count++] =
        (struct step){stop->end->position, stop->end->time, flow - merged->flows,
                      lane->network_deed, is_arrival(stop) ? STEP_CLOSE : STEP_OPEN};
}

/* These two give what comes next in a lane. At most one of them is not NULL. */
static const struct stop *next_stop(const struct lane *lane)
{
    const struct timeline *own = lane->part->timeline;
    if (lane->next_stop == lane->stop_count) {
        return NULL;
    }
    const struct stop *stop = &lane->stops[lane->next_stop];
    bool is_due = lane->next_step == own->ending ||
                  position_before(stop->end->position, own->steps[lane->next_step].position);
    return is_due ? stop : NULL;
}

static const struct step *next_step(const struct lane *lane)
{
    const struct timeline *own = lane->part->timeline;
    return lane->next_step < own->ending && !next_stop(lane) ? &own->steps[lane->next_step] : NULL;
}

/*
 * An open flow carries whatever its source gains meanwhile, so a sender waits for the receiver to
 * come to the arrival, and the flow closes at once.
 */
static bool is_ready(const struct merge *merge, const struct stop *stop)
{
    if (*stop->hop->is_impossible) {
        return true;
    }
    if (is_arrival(stop)) {
        return flow_of(merge, stop->hop)->source != NO_OBJECT;
    }
    const struct stop *far = next_stop(&merge->lanes[stop->hop->arrival.part]);
    return far && far->hop == stop->hop;
}

static bool goes_before(const struct lane *a, const struct lane *b)
{
    if ((a->inbound_count > 0) != (b->inbound_count > 0)) {
        return a->inbound_count > 0;
    }
    return next_step(a)->time < next_step(b)->time;
}

/* Each lane that has not ended waits for a hop, so some of them wait for each other in a ring. */
static void break_ring(const struct merge *merge, const struct stop *stop)
{
    for (size_t i = 0; i < 2 * merge->lane_count; i++) {
        /* The first half of the walk only finds the ring. */
        *stop->hop->is_impossible |= i >= merge->lane_count;
        stop = next_stop(&merge->lanes[stop->hop->departure.part]);
    }
}

/* False at the end. */
static bool advance(struct merge *merge)
{
    struct lane *earliest = NULL;
    struct lane *sender = NULL;
    const struct stop *awaited = NULL;
    for (struct lane *lane = merge->lanes; lane < merge->lanes + merge->lane_count; lane++) {
        const struct stop *stop = next_stop(lane);
        if (stop && is_ready(merge, stop)) {
            take_stop(merge, lane);
            return true;
        }
        if (stop && is_arrival(stop)) {
            awaited = stop;
        } else if (stop) {
            sender = lane;
        } else if (next_step(lane) && (!earliest || goes_before(lane, earliest))) {
            earliest = lane;
        }
    }
    if (earliest) {
        take_step(merge, earliest);
    } else if (sender) {
        /* Messages crossed on the way. */
        take_stop(merge, sender);
    } else if (awaited) {
        break_ring(merge, awaited);
    }
    return earliest || sender || awaited;
}

static void finish_lane(struct merge *merge, struct lane *lane)
{
    const struct timeline *own = lane->part->timeline;
    const step_index *steps = lane->part->steps;
    while (lane->next_step < own->step_count) {
        take_step(merge, lane);
    }
    for (size_t i = 0; i < own->flow_count; i++) {
        struct flow flow = own->flows[i];
        flow.source = merged_node(lane, flow.source);
        flow.destination = merged_node(lane, flow.destination);
        flow.opening = steps[flow.opening];
        flow.closing = steps[flow.closing];
        merge->merged->flows[lane->flow_offset + i] = flow;
    }
    for (size_t i = 0; i < own->node_count; i++) {
        struct node node = own->nodes[i];
        node.description = steps[node.description];
        node.last_inflow = steps[node.last_inflow];
        node.last_outflow = steps[node.last_outflow];
        merge->merged->nodes[lane->part->node_offset + i] = node;
    }
    free(lane->stops);
}

static void finish_hop(struct merge *merge, const struct hop *hop)
{
    struct flow *flow = flow_of(merge, hop);
    flow->bytes = hop->bytes;
    flow->evidence = hop->evidence;
    flow->moves_data = !*hop->is_impossible;
    if (flow->moves_data) {
        struct node *source = &merge->merged->nodes[flow->source];
        struct node *destination = &merge->merged->nodes[flow->destination];
        source->last_outflow = max_u64(source->last_outflow, flow->closing);
        destination->last_inflow = max_u64(destination->last_inflow, flow->closing);
    }
}

void timeline_merge(struct timeline *merged, struct merge_part *parts, size_t part_count,
                    const struct hop *hops, size_t hop_count)
{
    struct merge merge = {merged, alloc_zeroed(part_count * sizeof(struct lane)), part_count, hops,
                          NULL};
    lay_out(&merge, parts, hop_count);
    for (size_t i = 0; i < hop_count; i++) {
        add_stop(&merge, &hops[i], &hops[i].departure);
        add_stop(&merge, &hops[i], &hops[i].arrival);
    }
    for (struct lane *lane = merge.lanes; lane < merge.lanes + part_count; lane++) {
        if (lane->stop_count > 0) {
            qsort(lane->stops, lane->stop_count, sizeof(struct stop), compare_stops);
        }
    }
    while (advance(&merge)) {
    }
    merged->ending = merged->step_count;
    for (size_t i = 0; i < part_count; i++) {
        finish_lane(&merge, &merge.lanes[i]);
    }
    for (size_t i = 0; i < hop_count; i++) {
        finish_hop(&merge, &hops[i]);
    }
    free(merge.lanes);
}
