#include "machine/cpu/soft/emit_flags.h"

void flags_save(struct translation *t)
{
    struct flag_state *flags = &t->flags;
    if (flags->is_saved) {
        return;
    }
    asm_lahf(t->hot);
    asm_set_if(t->hot, IF_OVERFLOW, HOST_FLAGS);
    if (flags->undefined) {
        asm_alu_constant(t->hot, ALU_AND, 4, rm_register(HOST_FLAGS),
                         (int32_t)flags_to_saved(~(uint64_t)flags->undefined));
        flags->in_host = false;
        flags->undefined = 0;
    }
    flags->is_saved = true;
}

void flags_release_host(struct translation *t)
{
    flags_save(t);
    t->flags.in_host = false;
}

void flags_load(struct translation *t, uint16_t needed)
{
    struct flag_state *flags = &t->flags;
    if (needed & flags->undefined) {
        flags_save(t);
    }
    if (needed && !flags->in_host) {
        asm_alu_constant(t->hot, ALU_CMP, 1, rm_register(HOST_FLAGS), OVERFLOW_PROBE);
        asm_sahf(t->hot);
        flags->in_host = true;
    }
}

void flags_before_insn(struct translation *t)
{
    const struct insn *insn = t->insn;
    /* Flags that it leaves alone end up beside those it writes, so they have to be there too. */
    uint16_t kept = insn->flags_written ? t->live_flags & ~insn->flags_written : 0;
    flags_load(t, insn->flags_read | (t->flags.in_host ? 0 : kept));
}

void flags_after_insn(struct translation *t)
{
    const struct insn *insn = t->insn;
    if (insn->flags_written) {
        t->flags = (struct flag_state){
            .in_host = true,
            .undefined = (t->flags.undefined & ~insn->flags_written) | insn->flags_undefined,
        };
    }
}

/* The flags whose union is an even condition, or 0 if it is not that simple. */
static uint8_t simple_condition_flags(enum condition condition)
{
    switch (condition) {
    case IF_BELOW:
        return FLAG_CF;
    case IF_EQUAL:
        return FLAG_ZF;
    case IF_NOT_ABOVE:
        return FLAG_CF | FLAG_ZF;
    case IF_SIGN:
        return FLAG_SF;
    case IF_PARITY:
        return FLAG_PF;
    default:
        return 0;
    }
}

enum condition flags_test(struct translation *t, enum condition condition)
{
    flags_save(t);
    bool is_negated = condition & 1;
    uint8_t mask = simple_condition_flags(condition - is_negated);
    if (t->flags.in_host || !mask) {
        flags_load(t, FLAGS_STATUS);
        return condition;
    }
    asm_test_ah(t->hot, mask);
    return is_negated ? IF_EQUAL : IF_NOT_EQUAL;
}
