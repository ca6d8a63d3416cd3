/* The instructions of one guest page that can be reached from an address, and are not translated.
 */
#pragma once

#include "machine/kvm/mirror.h"
#include "machine/kvm/store.h"

enum node_kind {
    NODE_PLAIN,  /* goes on to the next instruction */
    NODE_REPEAT, /* rep movs or rep stos */
    NODE_BRANCH,
    NODE_LEAVE, /* only `soft` runs it */
};

struct node {
    struct insn insn;
    gva_t rip;
    uint8_t kind;  /* enum node_kind */
    bool is_label; /* it is reached other than by falling in */
    bool heads_loop;
    bool is_called;
    uint16_t live_before; /* the flags that can be observed before they are written again */
    uint16_t live_after;
};

struct graph {
    struct cpu *cpu;
    bool host_tears_stores; /* a vector store that runs into a bad page writes its first part */
    const struct store *store;
    struct mirror *mirror;

    gva_t page;
    const uint8_t *bytes;
    unsigned count;
    const struct node *order[GUEST_PAGE_SIZE]; /* by address */
    struct node *by_offset[GUEST_PAGE_SIZE];
    struct node nodes[GUEST_PAGE_SIZE];
};

/* Returns false if the instruction at `root` cannot be fetched. */
bool graph_build(struct graph *graph, gva_t root);

/* The node at `rip`, or NULL. */
const struct node *graph_node(const struct graph *graph, gva_t rip);

/* Whether a jump is one of those that need no look at the budget. */
static inline bool is_forward_in_page(gva_t from, gva_t to)
{
    return to > from && page_start(to) == page_start(from);
}

/* The flags that are live where `node` goes on to `target`. */
uint16_t graph_live_flags(const struct graph *graph, const struct node *node, gva_t target);

static inline gva_t node_next_rip(const struct node *node)
{
    return node->rip + node->insn.length;
}

static inline bool node_is_direct(const struct node *node)
{
    return node->insn.form != FORM_RETURN && node->insn.operands[0].kind == OPERAND_IMMEDIATE;
}

static inline gva_t node_target(const struct node *node)
{
    return node_next_rip(node) + node->insn.immediate[0];
}
