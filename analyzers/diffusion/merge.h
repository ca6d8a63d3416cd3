/*
 * Makes one timeline of those of several machines. The order follows from the data that went
 * between them, so a wrong clock cannot put an arrival before its departure. Clocks decide the
 * rest.
 */
#pragma once

#include "analyzers/diffusion/timeline.h"

struct merge_part {
    const struct timeline *timeline;
    /* The results: what is added to the number of a node, and each step's new index, to be freed.
     */
    node_index node_offset;
    step_index *steps;
};

struct hop_end {
    size_t part;
    node_index node;
    struct position position;
    uint64_t time;
};

/* Some bytes of a message on their way. It becomes a flow. */
struct hop {
    struct hop_end departure;
    struct hop_end arrival;
    uint64_t bytes;
    enum evidence evidence;
    /* Shared by the hops of a message. Set, and then no flow, if it would come before its cause. */
    bool *is_impossible;
};

/* `merged` is empty. It borrows the appearances of the parts, which are finished. */
void timeline_merge(struct timeline *merged, struct merge_part *parts, size_t part_count,
                    const struct hop *hops, size_t hop_count);
