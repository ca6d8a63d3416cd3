/* Finds the socket of a timeline that sent or received a message. A zeroed struct is empty. */
#pragma once

#include "analyzers/diffusion/timeline.h"
#include "analyzers/network/message.h"

struct socket_index {
    const struct timeline *timeline;
    struct map by_route;
    uint64_t *destructions; /* by node: the branch count, or UINT64_MAX */
};

void socket_index_fill(struct socket_index *index, const struct timeline *timeline);
void socket_index_free(struct socket_index *index);

/* NO_OBJECT if there is none, as for data that nobody read, or if it could be one of several. */
node_index socket_index_find(const struct socket_index *index, const struct message *message);
