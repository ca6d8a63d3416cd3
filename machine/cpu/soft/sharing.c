#include "machine/cpu/soft/sharing.h"

#include "machine/cpu/soft/code_cache.h"

#define SLOT_SIZE 8
#define NO_GROUP UINT8_MAX

/* Leaves room to add a span to a displacement. */
#define MAX_DISPLACEMENT (INT32_MAX - 2 * MAX_SHARED_SPAN)

/* Names for values that are not known until the block runs. Each new value gets the next number. */
enum {
    ORIGIN_ZERO,
    ORIGIN_CODE,
    ORIGIN_FIRST_REGISTER,
};

/* A register's value, as a known distance from an unknown one. */
struct value {
    unsigned origin;
    int64_t distance;
};

/* The bytes from base + index * scale + start. */
struct reference {
    unsigned base;
    unsigned index;
    unsigned scale;
    enum segment_register segment;
    int64_t start;
    unsigned size;
    enum access access;
    bool is_aligned; /* `start` must give a multiple of SHARED_ALIGNMENT */
};

struct group {
    struct reference span;
    unsigned last;
    unsigned branches; /* the conditional branches before its first access */
};

struct planner {
    struct value registers[GPR_COUNT];
    unsigned next_origin;
    int64_t next_rip; /* from ORIGIN_CODE */
    unsigned branches;
    uint8_t open[MAX_BLOCK_INSTRUCTIONS]; /* the leaders of the groups that may still grow */
    unsigned open_count;
    struct group groups[MAX_BLOCK_INSTRUCTIONS]; /* by leader */
    int64_t starts[MAX_BLOCK_INSTRUCTIONS];
};

/* `reg` may also be BASE_RIP or NO_REGISTER. */
static struct value value_of(const struct planner *planner, unsigned reg)
{
    if (reg == BASE_RIP) {
        return (struct value){ORIGIN_CODE, planner->next_rip};
    }
    return reg == NO_REGISTER ? (struct value){ORIGIN_ZERO, 0} : planner->registers[reg];
}

static bool describe_operand(const struct planner *planner, const struct insn *insn,
                             const struct operand *operand, struct reference *reference)
{
    const struct memory_operand *memory = &insn->memory;
    bool has_two_accesses = insn->form == FORM_PUSH || insn->form == FORM_CALL;
    bool has_bit_offset = insn->form == FORM_BIT_TEST && insn->operands[1].kind == OPERAND_GPR;
    if (insn->form == FORM_NOP || insn->form == FORM_ADDRESS || has_two_accesses ||
        has_bit_offset || (insn->is_aligned && operand->size != SHARED_ALIGNMENT) ||
        insn->address_size != 8 || memory->displacement > MAX_DISPLACEMENT ||
        memory->displacement < -MAX_DISPLACEMENT) {
        return false;
    }
    bool has_segment_base = memory->segment == SEG_FS || memory->segment == SEG_GS;
    struct value base = value_of(planner, memory->base);
    struct value index = value_of(planner, memory->index);
    *reference = (struct reference){
        .base = base.origin,
        .index = index.origin,
        .scale = memory->scale,
        .segment = has_segment_base ? memory->segment : SEG_DS,
        .start = base.distance + index.distance * memory->scale + memory->displacement,
        .size = operand->size,
        .access = operand->access,
        .is_aligned = insn->is_aligned,
    };
    return true;
}

/* False unless the instruction makes exactly one access, of a kind that can be shared. */
static bool describe(const struct planner *planner, const struct insn *insn,
                     struct reference *reference)
{
    const struct operand *operand = insn_memory_operand(insn);
    if (operand) {
        return describe_operand(planner, insn, operand, reference);
    }
    bool pushes = insn->form == FORM_PUSH || insn->form == FORM_CALL;
    struct value pointer = planner->registers[insn->form == FORM_LEAVE ? RBP : RSP];
    *reference = (struct reference){.base = pointer.origin,
                                    .index = ORIGIN_ZERO,
                                    .scale = 1,
                                    .segment = SEG_DS,
                                    .start = pointer.distance - (pushes ? SLOT_SIZE : 0),
                                    .size = SLOT_SIZE,
                                    .access = pushes ? ACCESS_WRITE : ACCESS_READ};
    return pushes || insn->form == FORM_POP || insn->form == FORM_RETURN ||
           insn->form == FORM_LEAVE;
}

/* Widens `span` to cover `reference` too, unless that would be too wide or never aligned. */
static bool widen(struct reference *span, const struct reference *reference)
{
    if (span->is_aligned && reference->is_aligned &&
        (span->start - reference->start) % SHARED_ALIGNMENT) {
        return false;
    }
    int64_t span_end = span->start + span->size;
    int64_t end = reference->start + reference->size;
    int64_t low = reference->start < span->start ? reference->start : span->start;
    int64_t high = end > span_end ? end : span_end;
    if (span->is_aligned || reference->is_aligned) {
        int64_t aligned = span->is_aligned ? span->start : reference->start;
        low = aligned - (int64_t)align_up(aligned - low, SHARED_ALIGNMENT);
    }
    if (high - low > MAX_SHARED_SPAN) {
        return false;
    }
    span->start = low;
    span->size = high - low;
    span->access |= reference->access;
    span->is_aligned |= reference->is_aligned;
    return true;
}

static bool join(const struct planner *planner, struct group *group,
                 const struct reference *reference)
{
    struct reference *span = &group->span;
    if (reference->base != span->base || reference->index != span->index ||
        reference->scale != span->scale || reference->segment != span->segment) {
        return false;
    }
    /* A store that may never run must not make a read-only page fail the lookup every time. */
    bool adds_doubtful_store = (reference->access & ~span->access & ACCESS_WRITE) &&
                               planner->branches != group->branches &&
                               span->base != planner->registers[RSP].origin;
    return !adds_doubtful_store && widen(span, reference);
}

/* Returns the leader of the group that the access of instruction `index` is now in. */
static unsigned place(struct planner *planner, unsigned index, const struct reference *reference)
{
    planner->starts[index] = reference->start;
    for (unsigned i = planner->open_count; i-- > 0;) {
        struct group *group = &planner->groups[planner->open[i]];
        if (join(planner, group, reference)) {
            group->last = index;
            return planner->open[i];
        }
    }
    planner->groups[index] = (struct group){*reference, index, planner->branches};
    planner->open[planner->open_count++] = index;
    return index;
}

/* Whether all that it does to registers is to give its first operand a known value. */
static bool find_result(const struct planner *planner, const struct insn *insn,
                        struct value *result)
{
    const struct operand *source = &insn->operands[1];
    if (insn->operand_size != 8 || insn->operands[0].kind != OPERAND_GPR) {
        return false;
    }
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        *result = value_of(planner, source->kind == OPERAND_GPR ? source->reg : NO_REGISTER);
        return source->kind == OPERAND_GPR;
    case ZYDIS_MNEMONIC_LEA:
        *result = value_of(planner, insn->memory.base);
        result->distance += insn->memory.displacement;
        return insn->address_size == 8 && insn->memory.index == NO_REGISTER;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB: {
        if (source->kind != OPERAND_IMMEDIATE) {
            return false;
        }
        int64_t constant = sign_extend(insn->immediate[0], insn->encoding.immediate_size);
        *result = planner->registers[insn->operands[0].reg];
        result->distance += insn->mnemonic == ZYDIS_MNEMONIC_ADD ? constant : -constant;
        return true;
    }
    default:
        return false;
    }
}

static void forget_registers(struct planner *planner, unsigned registers)
{
    for (; registers; registers &= registers - 1) {
        planner->registers[__builtin_ctz(registers)] = (struct value){planner->next_origin++, 0};
    }
}

static void follow_registers(struct planner *planner, const struct insn *insn)
{
    struct value result;
    if (find_result(planner, insn, &result)) {
        planner->registers[insn->operands[0].reg] = result;
        return;
    }
    unsigned changed = insn->hidden_registers;
    if (insn->form == FORM_PUSH || insn->form == FORM_POP) {
        planner->registers[RSP].distance += insn->form == FORM_PUSH ? -SLOT_SIZE : SLOT_SIZE;
        changed = 0;
    }
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand_is_general(operand) && (operand->access & ACCESS_WRITE)) {
            changed |= BIT(operand->reg);
        }
    }
    forget_registers(planner, changed);
}

/* Ends all groups, after code that may have changed any register, mapping or right of access. */
static void start_afresh(struct planner *planner)
{
    planner->open_count = 0;
    planner->next_origin = ORIGIN_FIRST_REGISTER;
    forget_registers(planner, BIT(GPR_COUNT) - 1);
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
        sharing[i].is_aligned = group->span.is_aligned;
        open_until = max_u64(open_until, group->last);
    }
}

void sharing_plan(const struct insn *insns, insn_handler *const *handlers, unsigned count,
                  struct sharing *sharing)
{
    struct planner planner;
    start_afresh(&planner);
    planner.next_rip = 0;
    planner.branches = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct insn *insn = &insns[i];
        struct reference reference;
        sharing[i] = (struct sharing){.leader = NO_GROUP};
        planner.next_rip += insn->length;
        if (!handlers[i] && describe(&planner, insn, &reference)) {
            sharing[i].leader = place(&planner, i, &reference);
        }
        if (handlers[i] || insn_changes_ac(insn) || insn->form == FORM_CALL) {
            start_afresh(&planner);
        } else {
            follow_registers(&planner, insn);
        }
        planner.branches += insn->form == FORM_JUMP_IF;
    }
    assign_roles(&planner, count, sharing);
}
