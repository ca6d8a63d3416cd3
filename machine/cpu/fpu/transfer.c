/* The software x87's loads, stores and moves. */
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/fpu/convert.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"
#include "machine/cpu/mmu.h"

static void push_loaded(struct x87_state *x87, struct x87_result result)
{
    if (!(result.flags & X87_STACK_FAULT)) {
        x87_screen_operands(x87, 0, true, &result);
    }
    /* A denormal is loaded even if its exception is unmasked. */
    if (x87_signal(x87, result.flags) || result.flags == X87_DENORMAL) {
        x87_push(x87, result.value);
    }
}

/* fld, fild and fbld. */
void fpu_load(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, UNIT_X87);
    const struct operand *memory = insn_memory_operand(insn);
    struct x87_result result =
        memory ? convert_read_operand(cpu, insn) : x87_read(&cpu->fpu.x87, x87_operand_index(insn));
    if (memory && memory->size != X87_REGISTER_SIZE) {
        extended_propagate_nan(result.value, result.value, &result);
    }
    push_loaded(fpu_begin_x87(cpu), result);
}

void fpu_load_constant(struct cpu *cpu, const struct insn *insn)
{
    /* In the order of their encodings, with 8 bits beyond the significand's 64. */
    static const struct {
        uint64_t significand;
        uint8_t more;
        int8_t exponent;
    } constants[X87_REGISTER_COUNT] = {
        {0x8000000000000000, 0x00, 0},  /* 1 */
        {0xd49a784bcd1b8afe, 0x49, 1},  /* log2(10) */
        {0xb8aa3b295c17f0bb, 0xbe, 0},  /* log2(e) */
        {0xc90fdaa22168c234, 0xc4, 1},  /* pi */
        {0x9a209a84fbcff798, 0x8f, -2}, /* log10(2) */
        {0xb17217f7d1cf79ab, 0xc9, -1}, /* ln(2) */
        {0},
    };
    struct x87_state *x87 = fpu_begin_x87(cpu);
    unsigned index = x87_operand_index(insn);
    struct unrounded value = {
        .significand = (uint128_t)constants[index].significand << 8 | constants[index].more,
        .scale = constants[index].exponent - (EXTENDED_PRECISION - 1) - 8,
    };
    push_loaded(x87, (struct x87_result){.value = extended_round(value, x87->control).value});
}

static bool pops(const struct insn *insn)
{
    return insn->mnemonic != ZYDIS_MNEMONIC_FST && insn->mnemonic != ZYDIS_MNEMONIC_FIST;
}

/* It reads the operand and writes it even if nothing is stored, as the copied instruction does. */
void fpu_store(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, UNIT_X87);
    size_t size = insn_memory_operand(insn)->size;
    enum privilege privilege = mmu_current_privilege(cpu);
    gva_t address = segment_linear_address(cpu, insn->memory.segment, operand_offset(cpu, insn),
                                           size, ACCESS_WRITE);
    segment_check_alignment(cpu, address, size);
    mmu_probe(cpu, address, size, ACCESS_WRITE, privilege);
    uint8_t old[X87_REGISTER_SIZE];
    mmu_read(cpu, address, old, size, privilege);

    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result source = x87_read(x87, 0);
    uint8_t converted[X87_REGISTER_SIZE];
    uint16_t flags = source.flags | convert_to_operand(insn, source.value, x87->control, converted);
    /* Memory has no room for the wrapped exponent that a register would get. */
    uint16_t out_of_range = flags & ~x87->control & (X87_OVERFLOW | X87_UNDERFLOW);
    bool stores = x87_signal(x87, out_of_range ? out_of_range : flags) && !out_of_range;
    mmu_write(cpu, address, stores ? converted : old, size, privilege);
    if (stores && pops(insn)) {
        x87_pop(x87);
    }
}

void fpu_store_register(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result source = x87_read(x87, 0);
    if (insn->mnemonic == ZYDIS_MNEMONIC_FSTPNCE && source.flags != 0) {
        /* This undocumented alias of fstp pops an empty register without complaint. */
        x87_signal(x87, 0);
        x87_pop(x87);
    } else if (x87_signal(x87, source.flags)) {
        x87_set(x87, x87_operand_index(insn), source.value);
        if (pops(insn)) {
            x87_pop(x87);
        }
    }
}

void fpu_fxch(struct cpu *cpu, const struct insn *insn)
{
    struct x87_state *x87 = fpu_begin_x87(cpu);
    struct x87_result top = x87_read(x87, 0);
    struct x87_result other = x87_read(x87, x87_operand_index(insn));
    if (x87_signal(x87, top.flags | other.flags)) {
        x87_set(x87, 0, other.value);
        x87_set(x87, x87_operand_index(insn), top.value);
    }
}

void fpu_fcmov(struct cpu *cpu, const struct insn *insn)
{
    static const uint8_t tested[] = {FLAG_CF, FLAG_ZF, FLAG_CF | FLAG_ZF, FLAG_PF};
    struct x87_state *x87 = fpu_begin_x87(cpu);
    bool is_set = cpu->rflags & tested[x87_operation(insn) % ARRAY_SIZE(tested)];
    bool is_negated = insn->encoding.opcode & 1;
    if (x87_is_empty(x87, 0) || x87_is_empty(x87, x87_operand_index(insn))) {
        struct x87_result fault = x87_stack_underflow();
        if (x87_signal(x87, fault.flags)) {
            x87_set(x87, 0, fault.value);
        }
    } else if (is_set != is_negated) {
        x87_set(x87, 0, x87_get(x87, x87_operand_index(insn)));
    }
}
