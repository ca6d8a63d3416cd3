#include "analyzers/diffusion/sockets.h"

#include "base/alloc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Has no padding. */
struct route {
    bool is_stream;
    bool is_outgoing;
    char local[ENDPOINT_SIZE];
    char remote[ENDPOINT_SIZE];
};

/* The sockets that had one route, oldest first. */
struct tenants {
    node_index *nodes;
    size_t count;
    size_t capacity;
};

static struct route route_of(bool is_stream, enum direction direction, const char *local,
                             const char *remote)
{
    struct route route = {.is_stream = is_stream, .is_outgoing = direction == DIRECTION_OUT};
    memcpy(route.local, local, strnlen(local, ENDPOINT_SIZE - 1));
    memcpy(route.remote, remote, strnlen(remote, ENDPOINT_SIZE - 1));
    return route;
}

static void add_tenant(struct socket_index *index, node_index node,
                       const struct object_facts *facts)
{
    bool is_stream = strcmp(facts->protocol, "tcp") == 0;
    if (!is_stream && strcmp(facts->protocol, "udp") != 0) {
        return;
    }
    struct route route = route_of(is_stream, facts->direction, facts->local, facts->remote);
    struct tenants *tenants = map_get(&index->by_route, &route, sizeof(route));
    if (!tenants) {
        tenants = alloc_zeroed(sizeof(*tenants));
        map_put(&index->by_route, &route, sizeof(route), tenants);
    }
    if (tenants->count == 0 || tenants->nodes[tenants->count - 1] != node) {
        tenants->nodes =
            alloc_grow(tenants->nodes, &tenants->capacity, tenants->count + 1, sizeof(node));
        tenants->nodes[tenants->count++] = node;
    }
}

void socket_index_fill(struct socket_index *index, const struct timeline *timeline)
{
    index->timeline = timeline;
    index->destructions = alloc_resize(NULL, timeline->node_count + 1, sizeof(uint64_t));
    memset(index->destructions, UINT8_MAX, (timeline->node_count + 1) * sizeof(uint64_t));
    for (size_t i = 0; i < timeline->note_count; i++) {
        const struct note *note = &timeline->notes[i];
        if (note->type == EVENT_DESTROY) {
            index->destructions[note->object] = timeline->steps[note->step].position.branches;
        } else if (note->appearance && note->appearance->facts.kind == OBJECT_SOCKET) {
            add_tenant(index, note->object, &note->appearance->facts);
        }
    }
}

static void free_tenants(void *tenants)
{
    free(((struct tenants *)tenants)->nodes);
    free(tenants);
}

void socket_index_free(struct socket_index *index)
{
    map_free(&index->by_route, free_tenants);
    free(index->destructions);
}

static const struct step *birth_of(const struct socket_index *index, node_index node)
{
    return &index->timeline->steps[index->timeline->nodes[node].description];
}

static struct tenants tenants_of(const struct socket_index *index, const struct message *message,
                                 const char *local, const char *remote)
{
    struct route route = route_of(message->is_stream, message->direction, local, remote);
    const struct tenants *tenants = map_get(&index->by_route, &route, sizeof(route));
    return tenants ? *tenants : (struct tenants){0};
}

/* Data can leave after its socket has gone, but not before it was there. */
static node_index find_sender(const struct socket_index *index, const struct message *message)
{
    struct tenants tenants = tenants_of(index, message, message->local, message->remote);
    for (size_t i = tenants.count; i-- > 0;) {
        if (birth_of(index, tenants.nodes[i])->position.branches <=
            message->segments[0].position.branches) {
            return tenants.nodes[i];
        }
    }
    return NO_OBJECT;
}

/* The first socket that outlived the arrival, unless another was there together with it. */
struct claim {
    node_index node;
    bool is_contested;
};

static void add_claims(const struct socket_index *index, const struct message *message,
                       struct tenants tenants, struct claim *claim)
{
    for (size_t i = 0; i < tenants.count; i++) {
        node_index node = tenants.nodes[i];
        if (node == claim->node || birth_of(index, node)->time > message->deadline ||
            index->destructions[node] < message->segments[0].position.branches) {
            continue;
        }
        if (!claim->node) {
            claim->node = node;
            continue;
        }
        node_index older = min_u64(node, claim->node);
        node_index younger = max_u64(node, claim->node);
        claim->is_contested |=
            birth_of(index, younger)->position.branches < index->destructions[older];
        claim->node = older;
    }
}

/* A connected socket comes before the others, which may be bound to any address. */
static node_index find_receiver(const struct socket_index *index, const struct message *message)
{
    static const char *const wildcards[] = {"0.0.0.0", "[::]"};
    struct claim claim = {0};
    add_claims(index, message, tenants_of(index, message, message->local, message->remote), &claim);
    const char *port = strrchr(message->local, ':');
    if (!claim.node && !message->is_stream && port) {
        add_claims(index, message, tenants_of(index, message, message->local, ""), &claim);
        for (size_t i = 0; i < ARRAY_SIZE(wildcards); i++) {
            char local[ENDPOINT_SIZE];
            snprintf(local, sizeof(local), "%s%s", wildcards[i], port);
            add_claims(index, message, tenants_of(index, message, local, ""), &claim);
        }
    }
    return claim.is_contested ? NO_OBJECT : claim.node;
}

node_index socket_index_find(const struct socket_index *index, const struct message *message)
{
    return message->direction == DIRECTION_OUT ? find_sender(index, message)
                                               : find_receiver(index, message);
}
