/* The software x87's arithmetic and comparisons. */
#include "machine/cpu/fpu/arithmetic.h"
#include "machine/cpu/fpu/convert.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"

#define OPCODE_TO_TOP 0xd8
#define OPCODE_POPPING 0xde
#define UNORDERED (X87_C0 | X87_C2 | X87_C3)
/* The codes lie this far above CF, PF and ZF. */
#define CODES_TO_FLAGS_SHIFT 8

/* As x87_operation() gives them. ST(0) is on the left unless the operation is reversed. */
enum operation {
    ADD = 0,
    MULTIPLY = 1,
    SUBTRACT = 4,
    SUBTRACT_REVERSED = 5,
    DIVIDE = 6,
    DIVIDE_REVERSED = 7,
};

struct operands {
    struct extended top;
    struct extended other;
    bool has_denormal;
};

/* False, with the masked response in `*result`, at a stack fault or a NaN. */
static bool fetch_operands(struct cpu *cpu, const struct insn *insn, struct operands *operands,
                           struct x87_result *result)
{
    fpu_check_usable(cpu, UNIT_X87);
    struct x87_result other = {0};
    if (insn_memory_operand(insn)) {
        other = convert_read_operand(cpu, insn);
    } else if (insn->mnemonic != ZYDIS_MNEMONIC_FTST) {
        other = x87_read(&cpu->fpu.x87, x87_operand_index(insn));
    }
    struct x87_result top = x87_read(fpu_begin_x87(cpu), 0);
    *operands = (struct operands){top.value, other.value, other.flags == X87_DENORMAL};
    operands->has_denormal |=
        extended_note_denormals((struct x87_result){0}, top.value, other.value).flags;
    if ((top.flags | other.flags) & X87_STACK_FAULT) {
        *result = x87_stack_underflow();
        return false;
    }
    return !extended_propagate_nan(top.value, other.value, result);
}

static struct extended negate(struct extended value)
{
    value.negative = !value.negative;
    return value;
}

static struct x87_result compute(enum operation operation, struct operands operands,
                                 uint16_t control)
{
    switch (operation) {
    case ADD:
        return extended_add(operands.top, operands.other, control);
    case MULTIPLY:
        return extended_multiply(operands.top, operands.other, control);
    case SUBTRACT:
        return extended_add(operands.top, negate(operands.other), control);
    case SUBTRACT_REVERSED:
        return extended_add(operands.other, negate(operands.top), control);
    case DIVIDE:
        return extended_divide(operands.top, operands.other, control);
    default:
        return extended_divide(operands.other, operands.top, control);
    }
}

void fpu_arithmetic(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = &cpu->fpu.x87;
    struct operands operands;
    struct x87_result result;
    if (fetch_operands(cpu, insn, &operands, &result)) {
        result = compute(x87_operation(insn), operands, x87->control);
        if (operands.has_denormal && !(result.flags & X87_OPERAND_EXCEPTIONS)) {
            result.flags |= X87_DENORMAL;
        }
    }
    if (!x87_signal(x87, result.flags)) {
        return;
    }
    uint8_t opcode = insn_memory_operand(insn) ? OPCODE_TO_TOP : insn->encoding.opcode;
    x87_set(x87, opcode == OPCODE_TO_TOP ? 0 : x87_operand_index(insn), result.value);
    if (opcode == OPCODE_POPPING) {
        x87_pop(x87);
    }
}

/* fabs, fchs, fsqrt and frndint. */
void fpu_unary(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result result = x87_read(x87, 0);
    struct extended value = result.value;
    if (insn->mnemonic == ZYDIS_MNEMONIC_FABS || insn->mnemonic == ZYDIS_MNEMONIC_FCHS) {
        if (result.flags == 0) {
            result.value.negative = insn->mnemonic == ZYDIS_MNEMONIC_FCHS && !value.negative;
        }
    } else if (!x87_screen_operands(x87, 1, false, &result)) {
        result = insn->mnemonic == ZYDIS_MNEMONIC_FSQRT
                     ? extended_square_root(value, x87->control)
                     : extended_round_to_integer(value, x87_rounding(x87->control));
        result = extended_note_denormals(result, value, value);
    }
    if (x87_signal(x87, result.flags)) {
        x87_set(x87, 0, result.value);
    }
}

struct comparison {
    uint8_t pops;
    bool accepts_quiet_nans;
    bool sets_rflags;
};

static struct comparison comparison_of(ZydisMnemonic mnemonic)
{
    switch (mnemonic) {
    case ZYDIS_MNEMONIC_FCOMP:
    case ZYDIS_MNEMONIC_FICOMP:
        return (struct comparison){.pops = 1};
    case ZYDIS_MNEMONIC_FCOMPP:
        return (struct comparison){.pops = 2};
    case ZYDIS_MNEMONIC_FUCOM:
        return (struct comparison){.accepts_quiet_nans = true};
    case ZYDIS_MNEMONIC_FUCOMP:
        return (struct comparison){.pops = 1, .accepts_quiet_nans = true};
    case ZYDIS_MNEMONIC_FUCOMPP:
        return (struct comparison){.pops = 2, .accepts_quiet_nans = true};
    case ZYDIS_MNEMONIC_FCOMI:
        return (struct comparison){.sets_rflags = true};
    case ZYDIS_MNEMONIC_FCOMIP:
        return (struct comparison){.pops = 1, .sets_rflags = true};
    case ZYDIS_MNEMONIC_FUCOMI:
        return (struct comparison){.accepts_quiet_nans = true, .sets_rflags = true};
    case ZYDIS_MNEMONIC_FUCOMIP:
        return (struct comparison){.pops = 1, .accepts_quiet_nans = true, .sets_rflags = true};
    default:
        return (struct comparison){0};
    }
}

void fpu_compare(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = &cpu->fpu.x87;
    struct comparison comparison = comparison_of(insn->mnemonic);
    struct operands operands;
    struct x87_result result;
    uint16_t codes = UNORDERED;
    if (fetch_operands(cpu, insn, &operands, &result)) {
        int order = extended_compare(operands.top, operands.other);
        codes = (order < 0 ? X87_C0 : 0) | (order == 0 ? X87_C3 : 0);
        result.flags = operands.has_denormal ? X87_DENORMAL : 0;
    } else if (!comparison.accepts_quiet_nans) {
        result.flags |= X87_INVALID;
    }
    if (comparison.sets_rflags) {
        cpu->rflags = (cpu->rflags & ~FLAGS_STATUS) | codes >> CODES_TO_FLAGS_SHIFT;
        codes = result.flags & X87_STACK_FAULT ? 0 : x87->status & X87_C1;
    } else {
        x87->status &= ~UNORDERED;
    }
    bool completes = x87_signal(x87, result.flags);
    x87->status |= codes;
    for (unsigned i = 0; completes && i < comparison.pops; i++) {
        x87_pop(x87);
    }
}

void fpu_fxam(struct cpu *cpu, const struct insn *insn)
{
    static const uint16_t codes[] = {
        [EXTENDED_UNSUPPORTED] = 0, [EXTENDED_NAN] = X87_C0,
        [EXTENDED_NORMAL] = X87_C2, [EXTENDED_INFINITE] = X87_C2 | X87_C0,
        [EXTENDED_ZERO] = X87_C3,   [EXTENDED_DENORMAL] = X87_C3 | X87_C2,
    };
    (void)insn;
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct extended value = x87_get(x87, 0);
    x87->status &= ~(UNORDERED | X87_C1);
    x87->status |= x87_is_empty(x87, 0) ? X87_C3 | X87_C0 : codes[extended_classify(value)];
    x87->status |= value.negative ? X87_C1 : 0;
}

/* fincstp, fdecstp and fnop. */
void fpu_move_top(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    if (insn->mnemonic != ZYDIS_MNEMONIC_FNOP) {
        x87_signal(x87, 0);
        x87_move_top(x87, insn->mnemonic == ZYDIS_MNEMONIC_FINCSTP ? 1 : X87_REGISTER_COUNT - 1);
    }
}
