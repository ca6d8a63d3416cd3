#include "machine/cpu/soft/sharing.h"

#include "machine/cpu/soft/code_cache.h"

#include <string.h>

#define SLOT_SIZE 8
#define NO_GROUP UINT8_MAX

/* Leaves room to add a span to a displacement. */
#define MAX_DISPLACEMENT (INT32_MAX - MAX_SHARED_SPAN)

/* What an address can be relative to: a general register, or one of these. */
enum {
    ANCHOR_CODE = GPR_COUNT,
    ANCHOR_ZERO,
    ANCHOR_COUNT,
};

struct reference {
    unsigned anchor;
    enum segment_register segment;
    int64_t start;
    unsigned size;
    enum access access;
};

struct group {
    struct reference span;
    unsigned last;
    unsigned branches; /* the conditional branches before its first access */
};

struct planner {
    int64_t drift[ANCHOR_COUNT]; /* how far each anchor has moved */
    uint8_t open[ANCHOR_COUNT];  /* the leader of the group that may still grow */
    unsigned branches;
    struct group groups[MAX_BLOCK_INSTRUCTIONS]; /* by leader */
    int64_t starts[MAX_BLOCK_INSTRUCTIONS];
};

static bool describe_operand(const struct insn *insn, const struct operand *operand,
                             struct reference *reference)
{
    const struct memory_operand *memory = &insn->memory;
    bool has_two_accesses = insn->form == FORM_PUSH || insn->form == FORM_CALL;
    bool is_indexed = memory->index != NO_REGISTER ||
                      (insn->form == FORM_BIT_TEST && insn->operands[1].kind == OPERAND_GPR);
    if (insn->form == FORM_NOP || insn->form == FORM_ADDRESS || has_two_accesses || is_indexed ||
        insn->is_aligned || insn->address_size != 8 || memory->displacement > MAX_DISPLACEMENT ||
        memory->displacement < -MAX_DISPLACEMENT) {
        return false;
    }
    bool has_segment_base = memory->segment == SEG_FS || memory->segment == SEG_GS;
    *reference = (struct reference){memory->base, has_segment_base ? memory->segment : SEG_DS,
                                    memory->displacement, operand->size, operand->access};
    if (memory->base == BASE_RIP || memory->base == NO_REGISTER) {
        reference->anchor = memory->base == BASE_RIP ? ANCHOR_CODE : ANCHOR_ZERO;
    }
    return true;
}

/* False unless the instruction makes exactly one access, at a fixed distance from an anchor. */
static bool describe(const struct insn *insn, struct reference *reference)
{
    const struct operand *operand = insn_memory_operand(insn);
    if (operand) {
        return describe_operand(insn, operand, reference);
    }
    bool pushes = insn->form == FORM_PUSH || insn->form == FORM_CALL;
    *reference =
        (struct reference){insn->form == FORM_LEAVE ? RBP : RSP, SEG_DS, pushes ? -SLOT_SIZE : 0,
                           SLOT_SIZE, pushes ? ACCESS_WRITE : ACCESS_READ};
    return pushes || insn->form == FORM_POP || insn->form == FORM_RETURN ||
           insn->form == FORM_LEAVE;
}

static bool join(struct group *group, const struct reference *reference, unsigned branches)
{
    struct reference *span = &group->span;
    int64_t span_end = span->start + span->size;
    int64_t end = reference->start + reference->size;
    int64_t low = reference->start < span->start ? reference->start : span->start;
    int64_t high = end > span_end ? end : span_end;
    /* A store that may never run must not make a read-only page fail the lookup every time. */
    bool adds_doubtful_store = (reference->access & ~span->access & ACCESS_WRITE) &&
                               branches != group->branches && span->anchor != RSP;
    if (reference->segment != span->segment || high - low > MAX_SHARED_SPAN ||
        adds_doubtful_store) {
        return false;
    }
    span->start = low;
    span->size = high - low;
    span->access |= reference->access;
    return true;
}

/* Returns the leader of the group that the access is now in. */
static unsigned place(struct planner *planner, unsigned index, struct reference reference)
{
    reference.start += planner->drift[reference.anchor];
    planner->starts[index] = reference.start;
    uint8_t *leader = &planner->open[reference.anchor];
    if (*leader == NO_GROUP || !join(&planner->groups[*leader], &reference, planner->branches)) {
        *leader = index;
        planner->groups[index] = (struct group){.span = reference, .branches = planner->branches};
    }
    planner->groups[*leader].last = index;
    return *leader;
}

/* Whether all that the instruction does to registers is to add a constant to its first operand. */
static bool adds_constant(const struct insn *insn, int64_t *constant)
{
    bool is_add = insn->mnemonic == ZYDIS_MNEMONIC_ADD;
    if ((!is_add && insn->mnemonic != ZYDIS_MNEMONIC_SUB) || insn->operand_size != 8 ||
        insn->operands[0].kind != OPERAND_GPR || insn->operands[1].kind != OPERAND_IMMEDIATE) {
        return false;
    }
    int64_t value = sign_extend(insn->immediate[0], insn->encoding.immediate_size);
    *constant = is_add ? value : -value;
    return true;
}

static void follow_registers(struct planner *planner, const struct insn *insn)
{
    int64_t constant;
    if (adds_constant(insn, &constant)) {
        planner->drift[insn->operands[0].reg] += constant;
        return;
    }
    unsigned changed = insn->hidden_registers;
    if (insn->form == FORM_PUSH || insn->form == FORM_POP) {
        planner->drift[RSP] += insn->form == FORM_PUSH ? -SLOT_SIZE : SLOT_SIZE;
        changed = 0;
    }
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand_is_general(operand) && (operand->access & ACCESS_WRITE)) {
            changed |= BIT(operand->reg);
        }
    }
    for (; changed; changed &= changed - 1) {
        planner->open[__builtin_ctz(changed)] = NO_GROUP;
    }
}

/* Claims a slot from instruction `first` to `last`. Returns SPAN_SLOTS if all are busy. */
static unsigned claim_slot(unsigned busy_until[SPAN_SLOTS], unsigned first, unsigned last)
{
    for (unsigned slot = 0; slot < SPAN_SLOTS; slot++) {
        if (busy_until[slot] <= first) {
            busy_until[slot] = last;
            return slot;
        }
    }
    return SPAN_SLOTS;
}

static void assign_roles(const struct planner *planner, unsigned count, struct sharing *sharing)
{
    unsigned busy_until[SPAN_SLOTS] = {0};
    unsigned open_until = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned leader = sharing[i].leader;
        sharing[i].is_inside_group = i < open_until;
        if (leader == NO_GROUP || planner->groups[leader].last == leader) {
            continue;
        }
        const struct group *group = &planner->groups[leader];
        sharing[i].slot =
            leader == i ? claim_slot(busy_until, i, group->last) : sharing[leader].slot;
        if (sharing[i].slot == SPAN_SLOTS) {
            continue;
        }
        sharing[i].role = leader == i ? LEADS_GROUP : FOLLOWS_GROUP;
        sharing[i].offset = planner->starts[i] - group->span.start;
        sharing[i].span = group->span.size;
        sharing[i].access = group->span.access;
        open_until = max_u64(open_until, group->last);
    }
}

void sharing_plan(const struct insn *insns, insn_handler *const *handlers, unsigned count,
                  struct sharing *sharing)
{
    struct planner planner;
    memset(planner.drift, 0, sizeof(planner.drift));
    memset(planner.open, NO_GROUP, sizeof(planner.open));
    planner.branches = 0;
    for (unsigned i = 0; i < count; i++) {
        struct reference reference;
        sharing[i] = (struct sharing){.leader = NO_GROUP};
        planner.drift[ANCHOR_CODE] += insns[i].length;
        if (!handlers[i] && describe(&insns[i], &reference)) {
            sharing[i].leader = place(&planner, i, reference);
        }
        if (handlers[i] || insn_changes_ac(&insns[i]) || insns[i].form == FORM_CALL) {
            /* It may change a mapping, or the right to use one. */
            memset(planner.open, NO_GROUP, sizeof(planner.open));
        }
        follow_registers(&planner, &insns[i]);
        planner.branches += insns[i].form == FORM_JUMP_IF;
    }
    assign_roles(&planner, count, sharing);
}
