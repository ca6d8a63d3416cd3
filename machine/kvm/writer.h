/* One graph while it is being translated: what the write_*.c files share. */
#pragma once

#include "machine/kvm/graph.h"

/* A jump that is given its target once the whole graph is written. */
struct edge {
    struct jump jump;
    gva_t target;
    enum entry entry;
};

struct writer {
    struct store *store;
    struct assembler *code;
    const struct graph *graph;
    const struct node *node;
    struct guest_site *site; /* the node's */
    unsigned steps;          /* since the counter's STEPS was exact */
    struct flag_debt debt;
    bool scratch_has_r11;
    bool is_counted; /* the branch that follows has been counted ahead */
    bool falls_in;   /* the code so far runs on into what is written next */
    unsigned edge_count;
    struct edge edges[2 * GUEST_PAGE_SIZE];
};

static inline struct rm writer_frame(const struct writer *w, size_t offset)
{
    return rm_near((uintptr_t)w->store->code - KVM_FRAME_SIZE + offset);
}

#define KVM_FRAME(w, field) writer_frame(w, offsetof(struct kvm_frame, field))

/* Takes the scratch register for something new. */
static inline unsigned writer_scratch(struct writer *w)
{
    w->scratch_has_r11 = false;
    return SCRATCH;
}

/* Marks the next byte of code as a place where the guest is just before `rip`. */
static inline void writer_add_site(struct writer *w, gva_t rip)
{
    w->site = store_add_site(
        w->store,
        (struct guest_site){.rip = rip, .debt = w->debt, .steps = w->steps, .loan = NO_REGISTER});
}

static inline void writer_add_edge(struct writer *w, struct jump jump, gva_t target,
                                   enum entry entry)
{
    w->edges[w->edge_count++] = (struct edge){jump, target, entry};
}

/* Jumps to one of the kvm_routines, with the address of the code at `offset` in SCRATCH. */
static inline void write_routine_jump(struct writer *w, const uint8_t *routine, uint32_t offset)
{
    asm_lea(w->code, 8, writer_scratch(w), rm_near((uintptr_t)w->store->code + offset));
    asm_jump(w->code, ALWAYS, store_routine(w->store, routine));
}

/* Leaves the current instruction to `soft`. */
static inline void write_leave(struct writer *w)
{
    write_routine_jump(w, kvm_routine_instruction, w->site->offset);
}

static inline void write_count(struct writer *w)
{
    asm_mmx(w->code, MMX_SUBTRACT_WORDS, MM_COUNTER, rm_register(MM_ONE_BRANCH));
    w->steps = 0;
}
