#include "machine/kvm/graph.h"

#include "machine/cpu/observers.h"
#include "machine/cpu/soft/engine.h"
#include "machine/kvm/write_insn.h"

#include <string.h>

#define LOOP_ALIGNMENT 8
#define SMALL_LOOP_SIZE 128

const struct node *graph_node(const struct graph *graph, gva_t rip)
{
    return page_start(rip) == graph->page ? graph->by_offset[page_offset(rip)] : NULL;
}

/* Gives DECODE_NEEDS_MORE if the instruction runs into a page that cannot be fetched. */
static enum decode_result decode(struct graph *graph, gva_t rip, struct insn *insn)
{
    const uint8_t *bytes = graph->bytes + page_offset(rip);
    size_t size = page_remaining(rip);
    enum decode_result result = engine_decode(graph->cpu, bytes, size, insn);
    if (result != DECODE_NEEDS_MORE || rip + size == LOWER_HALF_END) {
        return result;
    }
    const uint8_t *next_page = mirror_fetch(graph->mirror, rip + size);
    if (!next_page) {
        return result;
    }
    uint8_t joined[2 * X86_MAX_INSTRUCTION_SIZE];
    memcpy(joined, bytes, size);
    memcpy(joined + size, next_page, X86_MAX_INSTRUCTION_SIZE);
    return engine_decode(graph->cpu, joined, size + X86_MAX_INSTRUCTION_SIZE, insn);
}

static bool is_branch(const struct insn *insn)
{
    return insn->form == FORM_JUMP || insn->form == FORM_JUMP_IF || insn->form == FORM_CALL ||
           insn->form == FORM_RETURN;
}

static enum node_kind classify(const struct graph *graph, const struct node *node)
{
    const struct insn *insn = &node->insn;
    if (observers_find_breakpoint(graph->cpu->observers, node->rip) ||
        node_next_rip(node) >= LOWER_HALF_END ||
        !insn_is_writable(insn, node_next_rip(node), graph->host_tears_stores)) {
        return NODE_LEAVE;
    }
    if (is_branch(insn)) {
        bool escapes = node_is_direct(node) && node_target(node) >= LOWER_HALF_END;
        return escapes ? NODE_LEAVE : NODE_BRANCH;
    }
    return insn_is_repeated(insn) ? NODE_REPEAT : NODE_PLAIN;
}

/* Returns NULL if `rip` is for another graph. */
static struct node *reach(struct graph *graph, gva_t rip)
{
    if (page_start(rip) != graph->page) {
        return NULL;
    }
    struct node **slot = &graph->by_offset[page_offset(rip)];
    if (*slot) {
        (*slot)->is_label = true;
        return *slot;
    }
    if (store_find(graph->store, rip)) {
        return NULL;
    }
    struct node *node = &graph->nodes[graph->count];
    *node = (struct node){.rip = rip, .kind = NODE_LEAVE};
    enum decode_result result = decode(graph, rip, &node->insn);
    if (result == DECODE_NEEDS_MORE) {
        return NULL;
    }
    if (result == DECODE_OK) {
        node->kind = classify(graph, node);
    } else {
        node->insn = (struct insn){.form = FORM_FORBIDDEN};
    }
    graph->count++;
    return *slot = node;
}

/* Compilers also jump back from cold code to the main path, but they align the head of a loop. */
static bool looks_like_loop(const struct node *branch)
{
    gva_t target = node_target(branch);
    return branch->insn.form == FORM_JUMP_IF && target <= branch->rip &&
           (target % LOOP_ALIGNMENT == 0 || branch->rip - target <= SMALL_LOOP_SIZE);
}

static void reach_target(struct graph *graph, const struct node *branch)
{
    struct node *target = reach(graph, node_target(branch));
    if (target) {
        bool is_call = branch->insn.form == FORM_CALL;
        target->is_label = true;
        target->is_called |= is_call;
        target->heads_loop |= looks_like_loop(branch);
    }
}

/* A call is expected to return, and `soft` to come back after an instruction that is left to it. */
static bool may_go_on(const struct insn *insn)
{
    return insn->form != FORM_FORBIDDEN && insn->form != FORM_JUMP && insn->form != FORM_RETURN &&
           insn->mnemonic != ZYDIS_MNEMONIC_INT3;
}

static void reach_successors(struct graph *graph, struct node *node)
{
    if (node->kind == NODE_BRANCH && node_is_direct(node)) {
        reach_target(graph, node);
    }
    if (node->kind == NODE_REPEAT) {
        node->is_label = true;
    }
    struct node *next = may_go_on(&node->insn) ? reach(graph, node_next_rip(node)) : NULL;
    if (next && node->kind != NODE_PLAIN) {
        next->is_label = true;
    }
}

uint16_t graph_live_flags(const struct graph *graph, const struct node *node, gva_t target)
{
    const struct node *next =
        is_forward_in_page(node->rip, target) ? graph_node(graph, target) : NULL;
    return next ? next->live_before : FLAGS_STATUS;
}

static void find_live_flags(const struct graph *graph, struct node *node)
{
    const struct insn *insn = &node->insn;
    bool is_jump = node->kind == NODE_BRANCH && insn->form != FORM_CALL && node_is_direct(node);
    node->live_after = 0;
    if (is_jump) {
        node->live_after |= graph_live_flags(graph, node, node_target(node));
    }
    if (insn_sets_stack_pointer(insn)) {
        node->live_after = FLAGS_STATUS; /* a probe follows, which can fault */
    } else if (!is_jump || insn->form == FORM_JUMP_IF) {
        node->live_after |= graph_live_flags(graph, node, node_next_rip(node));
    }
    if (is_jump || (node->kind == NODE_PLAIN && !insn_may_fault(insn))) {
        uint16_t written = insn_shifts_by_cl(insn) ? 0 : insn->flags_written;
        node->live_before = (node->live_after & ~written) | insn->flags_read;
    } else {
        node->live_before = FLAGS_STATUS;
    }
}

/* Instructions can overlap, so the next one by address need not be the one that runs next. */
static void put_in_order(struct graph *graph)
{
    unsigned position = graph->count;
    for (unsigned offset = GUEST_PAGE_SIZE; position > 0;) {
        struct node *node = graph->by_offset[--offset];
        if (!node) {
            continue;
        }
        const struct node *next = graph_node(graph, node_next_rip(node));
        if (next && position < graph->count && next != graph->order[position]) {
            graph->by_offset[page_offset(next->rip)]->is_label = true;
        }
        find_live_flags(graph, node);
        graph->order[--position] = node;
    }
}

bool graph_build(struct graph *graph, gva_t root)
{
    for (unsigned i = 0; i < graph->count; i++) {
        graph->by_offset[page_offset(graph->nodes[i].rip)] = NULL;
    }
    graph->count = 0;
    graph->page = page_start(root);
    graph->bytes = root < LOWER_HALF_END ? mirror_fetch(graph->mirror, root) : NULL;
    struct node *first = graph->bytes ? reach(graph, root) : NULL;
    if (!first) {
        return false;
    }
    first->is_label = true;
    for (unsigned i = 0; i < graph->count; i++) {
        reach_successors(graph, &graph->nodes[i]);
    }
    put_in_order(graph);
    return true;
}
