#include "machine/cpu/normalize.h"

#define MODRM_REGISTER_FORM 0xc0
#define MODRM_EXTENSION_SHIFT 3

/* One-byte opcodes. In each pair the even one works on bytes, and the odd one on wider operands. */
enum {
    OPCODE_LAST_ARITHMETIC = 0x3d,
    OPCODE_INC_REGISTER = 0x40,
    OPCODE_LAST_DEC_REGISTER = 0x4f,
    OPCODE_ARITHMETIC_IMMEDIATE = 0x80,
    OPCODE_ARITHMETIC_IMMEDIATE_ALIAS = 0x82,
    OPCODE_STORE = 0x88,
    OPCODE_LOAD = 0x8a,
    OPCODE_LOAD_ABSOLUTE = 0xa0,
    OPCODE_STORE_ABSOLUTE = 0xa2,
    OPCODE_TEST_ACCUMULATOR = 0xa8,
    OPCODE_MOVE_BYTE_IMMEDIATE = 0xb0,
    OPCODE_MOVE_WORD_IMMEDIATE = 0xb8,
    OPCODE_MOVE_IMMEDIATE = 0xc6,
    OPCODE_UNARY = 0xf6,
    OPCODE_INC_DEC = 0xff,
};

static bool has_operand_of_kind(const struct insn *insn, enum operand_kind kind)
{
    for (unsigned i = 0; i < insn->operand_count; i++) {
        if (insn->operands[i].kind == kind) {
            return true;
        }
    }
    return false;
}

/* Gives the first operand the r/m field of `opcode`, where any register fits. */
static void use_rm_form(struct insn *insn, uint8_t opcode, unsigned extension)
{
    insn->encoding.opcode = opcode;
    insn->encoding.has_modrm = true;
    insn->encoding.modrm = MODRM_REGISTER_FORM | extension << MODRM_EXTENSION_SHIFT;
    insn->operands[0].field = FIELD_RM;
}

static void use_reg_form(struct insn *insn, uint8_t opcode, unsigned register_operand)
{
    use_rm_form(insn, opcode, 0);
    insn->operands[register_operand].field = FIELD_REG;
    insn->operands[1 - register_operand].field = FIELD_RM;
}

/* Replaces encodings that are tied to the accumulator, or that 64-bit mode lacks. */
static void lengthen_short_form(struct insn *insn)
{
    uint8_t opcode = insn->encoding.opcode;
    uint8_t wide = opcode & 1;
    uint8_t pair = opcode - wide;
    if (opcode <= OPCODE_LAST_ARITHMETIC && !insn->encoding.has_modrm) {
        use_rm_form(insn, OPCODE_ARITHMETIC_IMMEDIATE + wide, opcode / 8);
    } else if (opcode >= OPCODE_INC_REGISTER && opcode <= OPCODE_LAST_DEC_REGISTER) {
        use_rm_form(insn, OPCODE_INC_DEC, (opcode - OPCODE_INC_REGISTER) / 8);
    } else if (opcode == OPCODE_ARITHMETIC_IMMEDIATE_ALIAS) {
        insn->encoding.opcode = OPCODE_ARITHMETIC_IMMEDIATE;
    } else if (pair == OPCODE_LOAD_ABSOLUTE) {
        use_reg_form(insn, OPCODE_LOAD + wide, 0);
    } else if (pair == OPCODE_STORE_ABSOLUTE) {
        use_reg_form(insn, OPCODE_STORE + wide, 1);
    } else if (pair == OPCODE_TEST_ACCUMULATOR ||
               (pair == OPCODE_UNARY && insn->mnemonic == ZYDIS_MNEMONIC_TEST)) {
        use_rm_form(insn, OPCODE_UNARY + wide, 0);
    } else if (opcode >= OPCODE_MOVE_BYTE_IMMEDIATE && opcode < OPCODE_MOVE_WORD_IMMEDIATE) {
        use_rm_form(insn, OPCODE_MOVE_IMMEDIATE, 0);
    } else if (insn->mnemonic == ZYDIS_MNEMONIC_MOVSXD && insn->operand_size < 8) {
        /* This is a plain move, for which vendors read different numbers of bytes. */
        use_reg_form(insn, OPCODE_LOAD + 1, 0);
        insn->operands[1].size = insn->operand_size;
    }
}

static void normalize_integer_encoding(struct insn *insn)
{
    struct encoding *encoding = &insn->encoding;
    if (encoding->is_vex) {
        encoding->is_wide &= insn->in_64bit_mode;
        return;
    }
    encoding->is_16bit = insn->operand_size == 2;
    if (encoding->map == 0) {
        encoding->mandatory_prefix = 0;
        if (insn->form == FORM_COPY || insn->form == FORM_MOVE) {
            lengthen_short_form(insn);
        }
    }
}

/* Outside 64-bit mode these ignore VEX.W, which in 64-bit mode would widen an operand. */
static bool has_integer_width(ZydisMnemonic mnemonic)
{
    switch (mnemonic) {
    case ZYDIS_MNEMONIC_VCVTSD2SI:
    case ZYDIS_MNEMONIC_VCVTSI2SD:
    case ZYDIS_MNEMONIC_VCVTSI2SS:
    case ZYDIS_MNEMONIC_VCVTSS2SI:
    case ZYDIS_MNEMONIC_VCVTTSD2SI:
    case ZYDIS_MNEMONIC_VCVTTSS2SI:
    case ZYDIS_MNEMONIC_VMOVD:
    case ZYDIS_MNEMONIC_VPCMPESTRI:
    case ZYDIS_MNEMONIC_VPCMPESTRM:
    case ZYDIS_MNEMONIC_VPEXTRD:
    case ZYDIS_MNEMONIC_VPINSRD:
        return true;
    default:
        return false;
    }
}

static void normalize_avx_encoding(struct insn *insn)
{
    if (!insn->in_64bit_mode && has_integer_width(insn->mnemonic)) {
        insn->encoding.is_wide = false;
    }
    /* Scalar instructions are meant to ignore VEX.L, but the SDM warns that CPUs differ. */
    bool is_256bit = insn->operand_count == 0 || insn->form == FORM_SIMD_HANDLER;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        is_256bit |= insn->operands[i].size == 32;
    }
    insn->encoding.is_256bit &= is_256bit;
}

static unsigned simd_units(const struct insn *insn)
{
    if (insn->encoding.is_vex) {
        return UNIT_AVX;
    }
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_EMMS:
        return UNIT_MMX;
    case ZYDIS_MNEMONIC_CVTPI2PD:
    case ZYDIS_MNEMONIC_CVTPI2PS:
        return insn_memory_operand(insn) ? UNIT_SSE : UNIT_MMX | UNIT_SSE;
    case ZYDIS_MNEMONIC_CVTPD2PI:
    case ZYDIS_MNEMONIC_CVTPS2PI:
    case ZYDIS_MNEMONIC_CVTTPD2PI:
    case ZYDIS_MNEMONIC_CVTTPS2PI:
    case ZYDIS_MNEMONIC_MOVDQ2Q:
    case ZYDIS_MNEMONIC_MOVQ2DQ:
        return UNIT_MMX | UNIT_SSE;
    default:
        return has_operand_of_kind(insn, OPERAND_MMX) ? UNIT_MMX : UNIT_SSE;
    }
}

/* Without VEX, every 16-byte operand must be aligned, with these exceptions. */
static bool needs_legacy_alignment(const struct insn *insn)
{
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_LDDQU:
    case ZYDIS_MNEMONIC_MOVDQU:
    case ZYDIS_MNEMONIC_MOVUPD:
    case ZYDIS_MNEMONIC_MOVUPS:
    case ZYDIS_MNEMONIC_PCMPESTRI:
    case ZYDIS_MNEMONIC_PCMPESTRM:
    case ZYDIS_MNEMONIC_PCMPISTRI:
    case ZYDIS_MNEMONIC_PCMPISTRM:
        return false;
    default: {
        const struct operand *memory = insn_memory_operand(insn);
        return memory && memory->size == 16;
    }
    }
}

struct insn insn_exchange_half(const struct insn *insn, enum access access)
{
    struct insn move = *insn;
    move.encoding.opcode =
        (access == ACCESS_WRITE ? OPCODE_STORE : OPCODE_LOAD) + (insn->encoding.opcode & 1);
    return move;
}

enum shift_class shift_class_of(const struct insn *insn)
{
    if (!(insn->flags_written & FLAG_ZF)) {
        return SHIFT_CLASS_ROTATE;
    }
    if (insn->mnemonic == ZYDIS_MNEMONIC_SAR || insn->operand_size > 2) {
        return SHIFT_CLASS_OTHER;
    }
    return insn->operand_size == 1 ? SHIFT_CLASS_BYTE : SHIFT_CLASS_WORD;
}

uint16_t shift_class_undefined_flags(enum shift_class kind, unsigned count)
{
    if (count == 0) {
        return 0;
    }
    bool loses_carry =
        (kind == SHIFT_CLASS_BYTE && count >= 8) || (kind == SHIFT_CLASS_WORD && count >= 16);
    return (count == 1 ? 0 : FLAG_OF) | (kind == SHIFT_CLASS_ROTATE ? 0 : FLAG_AF) |
           (loses_carry ? FLAG_CF : 0);
}

static void normalize_shift(struct insn *insn)
{
    if (insn->mnemonic == ZYDIS_MNEMONIC_SHL) {
        /* Extension 6 is an undocumented alias of 4. */
        insn->encoding.modrm &= ~(2u << MODRM_EXTENSION_SHIFT);
    }
    insn->operands[0].access = ACCESS_READ | ACCESS_WRITE;
    if (insn_shifts_by_cl(insn)) {
        return;
    }
    unsigned count = insn->immediate[0] & (insn->operand_size == 8 ? 63 : 31);
    if (count == 0) {
        insn->flags_written = 0;
        insn->flags_undefined = 0;
    } else {
        insn->flags_undefined = shift_class_undefined_flags(shift_class_of(insn), count);
    }
}

static void correct_flags(struct insn *insn)
{
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_XOR: /* AF is 0 on real CPUs, which cpu_model_check_host() confirms. */
    case ZYDIS_MNEMONIC_SBB: /* Zydis is wrong to call AF undefined. */
        insn->flags_undefined = 0;
        break;
    case ZYDIS_MNEMONIC_VPTEST:
    case ZYDIS_MNEMONIC_VTESTPD:
    case ZYDIS_MNEMONIC_VTESTPS: /* Zydis omits the flags that they clear. */
        insn->flags_written = FLAGS_STATUS;
        break;
    case ZYDIS_MNEMONIC_FCOMI:
    case ZYDIS_MNEMONIC_FCOMIP:
    case ZYDIS_MNEMONIC_FUCOMI:
    case ZYDIS_MNEMONIC_FUCOMIP: /* Not every host clears these. */
        insn->flags_undefined = FLAG_OF | FLAG_SF | FLAG_AF;
        break;
    default:
        break;
    }
}

void normalize_insn(struct insn *insn)
{
    switch (insn->form) {
    case FORM_SIMD:
    case FORM_SIMD_HANDLER:
        insn->units = simd_units(insn);
        break;
    case FORM_X87:
    case FORM_X87_HANDLER:
        insn->units = UNIT_X87;
        insn->encoding.is_16bit = insn->operand_size == 2;
        break;
    case FORM_SHIFT:
        normalize_shift(insn);
        break;
    default:
        break;
    }
    if (insn->units == UNIT_AVX) {
        normalize_avx_encoding(insn);
    } else if (insn->units == 0) {
        normalize_integer_encoding(insn);
    }
    if (!insn->encoding.is_vex) {
        insn->is_aligned = needs_legacy_alignment(insn);
    }
    correct_flags(insn);
}
