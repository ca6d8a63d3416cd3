#include "machine/cpu/soft/emit_stack.h"

#include "machine/cpu/soft/emit_flags.h"
#include "machine/cpu/soft/emit_memory.h"
#include "machine/cpu/soft/emit_registers.h"

#define OF_BIT 11

void emit_stack_adjust(struct translation *t, int32_t bytes)
{
    unsigned rsp = host_register_of(RSP);
    asm_lea(t->hot, translation_word_size(t), rsp, rm_memory(rsp, bytes));
}

static bool shares_first_lookup(const struct translation *t, unsigned index)
{
    return index < t->remaining && t->sharing[index].role == FOLLOWS_GROUP &&
           t->sharing[index].leader == t->sharing[0].leader;
}

/* The slot of the run's instruction `index`, given that of the first. */
static struct rm slot(const struct translation *t, struct rm first, unsigned index)
{
    first.displacement += t->sharing[index].offset - t->sharing[0].offset;
    return first;
}

static bool is_simple_push(const struct insn *insn)
{
    return insn->form == FORM_PUSH &&
           (insn->operands[0].kind == OPERAND_GPR || insn->operands[0].kind == OPERAND_IMMEDIATE);
}

/* The stack pointer moves once, after the whole run, so only the first may push it. */
static bool continues_pushes(const struct insn *insn)
{
    return is_simple_push(insn) &&
           !(insn->operands[0].kind == OPERAND_GPR && insn->operands[0].reg == RSP);
}

/* Puts the image that pushf stores in HOST_ADDRESS. */
static void emit_flags_image(struct translation *t)
{
    struct assembler *a = t->hot;
    flags_release_host(t);
    asm_load(a, 4, HOST_ADDRESS, FRAME(cpu.rflags));
    asm_alu_constant(a, ALU_AND, 4, rm_register(HOST_ADDRESS), (int32_t) ~(FLAGS_STATUS | FLAG_RF));
    asm_rotate_right(a, 4, HOST_TEMP, rm_register(HOST_FLAGS), 8);
    asm_alu_constant(a, ALU_AND, 4, rm_register(HOST_TEMP), FLAGS_STATUS & UINT8_MAX);
    asm_alu(a, ALU_OR, 4, HOST_ADDRESS, rm_register(HOST_TEMP));
    asm_zero_extend(a, 1, HOST_TEMP, rm_register(HOST_FLAGS));
    asm_shift(a, SHIFT_LEFT, 4, HOST_TEMP, OF_BIT);
    asm_alu(a, ALU_OR, 4, HOST_ADDRESS, rm_register(HOST_TEMP));
}

static void emit_computed_push(struct translation *t)
{
    unsigned word = translation_word_size(t);
    if (t->insn->operand_count == 0) {
        emit_flags_image(t);
    } else {
        asm_load(t->hot, word, HOST_ADDRESS, emit_operand_access(t));
    }
    asm_store(t->hot, 8, FRAME(held), HOST_ADDRESS);
    t->span_in_address = NO_SPAN;
    struct rm top = emit_stack_access(t, RSP, ACCESS_WRITE);
    asm_load(t->hot, 8, HOST_TEMP, FRAME(held));
    asm_store(t->hot, word, top, HOST_TEMP);
    emit_stack_adjust(t, -(int32_t)word);
}

unsigned emit_pushes(struct translation *t)
{
    if (!is_simple_push(t->insn)) {
        emit_computed_push(t);
        return 1;
    }
    unsigned word = translation_word_size(t);
    unsigned count = 1;
    while (shares_first_lookup(t, count) && continues_pushes(&t->insn[count])) {
        count++;
    }
    struct rm first = emit_stack_access(t, RSP, ACCESS_WRITE);
    for (unsigned i = 0; i < count; i++) {
        const struct insn *insn = &t->insn[i];
        struct rm target = slot(t, first, i);
        if (insn->operands[0].kind == OPERAND_GPR) {
            asm_store(t->hot, word, target, registers_read(t, insn->operands[0].reg, HOST_TEMP));
        } else {
            int64_t value = sign_extend(insn->immediate[0], insn->encoding.immediate_size);
            asm_store_constant(t->hot, word, target, (int32_t)value);
        }
    }
    emit_stack_adjust(t, -(int32_t)(count * word));
    return count;
}

unsigned emit_pops(struct translation *t)
{
    unsigned word = translation_word_size(t);
    unsigned count = 1;
    while (shares_first_lookup(t, count) && t->insn[count].form == FORM_POP) {
        count++;
    }
    struct rm top = emit_stack_access(t, RSP, ACCESS_READ);
    for (unsigned i = 0; i < count; i++) {
        struct rm home = registers_locate(t, t->insn[i].operands[0].reg);
        asm_load(t->hot, word, home.is_memory ? HOST_TEMP : home.base, slot(t, top, i));
        if (home.is_memory) {
            asm_store(t->hot, 8, home, HOST_TEMP);
        }
    }
    emit_stack_adjust(t, (int32_t)(count * word));
    return count;
}

void emit_leave(struct translation *t)
{
    unsigned word = translation_word_size(t);
    unsigned rbp = host_register_of(RBP);
    struct rm saved = emit_stack_access(t, RBP, ACCESS_READ);
    asm_lea(t->hot, word, host_register_of(RSP), rm_memory(rbp, (int32_t)word));
    asm_load(t->hot, word, rbp, saved);
}
