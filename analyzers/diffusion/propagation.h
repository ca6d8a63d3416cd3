/*
 * Follows labels through a timeline. Data may cross a flow at any moment while that is open, so a
 * label reaches an object exactly if a series of flows leads there, with a moment in each that is
 * no earlier than the one before. That rule reads the same in a mirror: a question backwards is the
 * same computation with time and every flow reversed.
 *
 * A crossing is dated as late as it can be: to the end of the flow, unless a crossing that depends
 * on it comes sooner. Forwards, a connection is crossed as soon as there is something to carry.
 */
#pragma once

#include "analyzers/diffusion/timeline.h"

/* An object that has labels from a step on, or backwards up to it. */
struct seed {
    node_index node;
    step_index step;
    label_set labels;
};

/* What has moved from one object to another. */
struct edge {
    label_set labels;
    label_set stopped_labels;
    uint64_t bytes;
};

/* The bare bones of a finding about `node`. */
struct crossing {
    enum finding_type type;
    step_index step;
    node_index node;
    label_set labels;
    label_set gained;        /* those that the node did not have before */
    const struct flow *flow; /* NULL for a seed or a gap */
    const struct edge *edge; /* only in the first crossing of that edge */
};

/* In the order of the question's direction. */
struct crossings {
    struct crossing *items;
    size_t count;
    size_t capacity;
    size_t other_gap_count; /* as in the answer */
    struct arena edges;
};

/* Sorts `seeds`. */
struct crossings propagate(const struct timeline *timeline, enum question_direction direction,
                           struct seed *seeds, size_t seed_count);

void crossings_free(struct crossings *crossings);
