#include "machine/cpu/fpu/fpu.h"

#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"

#include <xxhash.h>

#define MXCSR_FLUSH_TO_ZERO 0x8000u

void fpu_reset(struct fpu *fpu)
{
    *fpu = (struct fpu){
        .mxcsr = MXCSR_DEFAULT,
        .x87 = {.control = X87_CONTROL_DEFAULT, .tags = X87_ALL_EMPTY},
    };
}

uint64_t fpu_digest(const struct fpu *fpu, uint64_t seed)
{
    const struct x87_state *x87 = &fpu->x87;
    const uint64_t words[] = {
        fpu->mxcsr, x87->control, x87->status, x87_abridged_tags(x87), fpu->x87_last_rip,
    };
    seed = XXH3_64bits_withSeed(words, sizeof(words), seed);
    seed = XXH3_64bits_withSeed(x87->stack, sizeof(x87->stack), seed);
    return XXH3_64bits_withSeed(fpu->ymm, sizeof(fpu->ymm), seed);
}

void fpu_check_x87_present(struct cpu *cpu)
{
    if (cpu->cr0 & (CR0_EM | CR0_TS)) {
        cpu_raise(cpu, VECTOR_NM, 0);
    }
}

static bool is_enabled(const struct cpu *cpu, unsigned units)
{
    if (units & UNIT_AVX) {
        uint64_t needed = XCR0_SSE | XCR0_AVX;
        return (cpu->cr4 & CR4_OSXSAVE) && (cpu->xcr0 & needed) == needed;
    }
    if ((units & UNIT_SSE) && !(cpu->cr4 & CR4_OSFXSR)) {
        return false;
    }
    return !(units & (UNIT_SSE | UNIT_MMX)) || !(cpu->cr0 & CR0_EM);
}

void fpu_check_usable(struct cpu *cpu, unsigned units)
{
    if (!is_enabled(cpu, units)) {
        cpu_raise(cpu, VECTOR_UD, 0);
    }
    if (units & UNIT_X87) {
        fpu_check_x87_present(cpu);
    } else if (units && (cpu->cr0 & CR0_TS)) {
        cpu_raise(cpu, VECTOR_NM, 0);
    }
    const struct x87_state *x87 = &cpu->fpu.x87;
    if ((units & (UNIT_X87 | UNIT_MMX)) && (x87->status & ~x87->control & X87_EXCEPTIONS)) {
        cpu_raise(cpu, VECTOR_MF, 0);
    }
}

struct x87_state *fpu_begin_x87(struct cpu *cpu)
{
    fpu_check_usable(cpu, UNIT_X87);
    cpu->fpu.x87_last_rip = cpu->rip;
    return &cpu->fpu.x87;
}

uint32_t fpu_simd_trial_mxcsr(uint32_t mxcsr)
{
    /* Unmasked, even an exact underflow traps. Masked, it shows only under flush-to-zero. */
    bool traps_underflow = !(mxcsr & X87_UNDERFLOW << MXCSR_MASK_SHIFT);
    return (mxcsr | MXCSR_MASKS | (traps_underflow ? MXCSR_FLUSH_TO_ZERO : 0)) & ~MXCSR_EXCEPTIONS;
}

bool fpu_simd_traps(uint32_t mxcsr, uint32_t raised, uint32_t *reported)
{
    raised &= MXCSR_EXCEPTIONS;
    uint32_t unmasked = raised & ~(mxcsr >> MXCSR_MASK_SHIFT);
    /* A trap on an operand comes before any lane is computed (SDM 1, 11.5.3). */
    *reported = unmasked & X87_OPERAND_EXCEPTIONS ? raised & X87_OPERAND_EXCEPTIONS : raised;
    return unmasked != 0;
}

insn_handler *fpu_find_handler(const struct insn *insn)
{
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_FNINIT:
        return fpu_fninit;
    case ZYDIS_MNEMONIC_FNCLEX:
        return fpu_fnclex;
    case ZYDIS_MNEMONIC_FLDCW:
        return fpu_fldcw;
    case ZYDIS_MNEMONIC_FNSTCW:
        return fpu_fnstcw;
    case ZYDIS_MNEMONIC_FNSTSW:
        return fpu_fnstsw;
    case ZYDIS_MNEMONIC_FWAIT:
        return fpu_fwait;
    case ZYDIS_MNEMONIC_FENI8087_NOP:
    case ZYDIS_MNEMONIC_FDISI8087_NOP:
    case ZYDIS_MNEMONIC_FSETPM287_NOP:
        return fpu_obsolete_control;
    case ZYDIS_MNEMONIC_FFREE:
    case ZYDIS_MNEMONIC_FFREEP:
        return fpu_ffree;
    case ZYDIS_MNEMONIC_LDMXCSR:
    case ZYDIS_MNEMONIC_VLDMXCSR:
        return fpu_ldmxcsr;
    case ZYDIS_MNEMONIC_STMXCSR:
    case ZYDIS_MNEMONIC_VSTMXCSR:
        return fpu_stmxcsr;
    case ZYDIS_MNEMONIC_FNSTENV:
        return fpu_fnstenv;
    case ZYDIS_MNEMONIC_FLDENV:
        return fpu_fldenv;
    case ZYDIS_MNEMONIC_FNSAVE:
        return fpu_fnsave;
    case ZYDIS_MNEMONIC_FRSTOR:
        return fpu_frstor;
    case ZYDIS_MNEMONIC_FXSAVE:
    case ZYDIS_MNEMONIC_FXSAVE64:
        return fpu_fxsave;
    case ZYDIS_MNEMONIC_FXRSTOR:
    case ZYDIS_MNEMONIC_FXRSTOR64:
        return fpu_fxrstor;
    case ZYDIS_MNEMONIC_XSAVE:
    case ZYDIS_MNEMONIC_XSAVE64:
        return fpu_xsave;
    case ZYDIS_MNEMONIC_XRSTOR:
    case ZYDIS_MNEMONIC_XRSTOR64:
        return fpu_xrstor;
    case ZYDIS_MNEMONIC_FPREM:
    case ZYDIS_MNEMONIC_FPREM1:
        return fpu_fprem;
    case ZYDIS_MNEMONIC_FSCALE:
        return fpu_fscale;
    case ZYDIS_MNEMONIC_FXTRACT:
        return fpu_fxtract;
    case ZYDIS_MNEMONIC_FBLD:
        return fpu_load; /* hosts may differ on digits above 9 */
    case ZYDIS_MNEMONIC_FSIN:
    case ZYDIS_MNEMONIC_FCOS:
    case ZYDIS_MNEMONIC_FSINCOS:
    case ZYDIS_MNEMONIC_FPTAN:
        return fpu_trigonometric;
    case ZYDIS_MNEMONIC_F2XM1:
        return fpu_f2xm1;
    case ZYDIS_MNEMONIC_FPATAN:
    case ZYDIS_MNEMONIC_FYL2X:
    case ZYDIS_MNEMONIC_FYL2XP1:
        return fpu_transcendental_pair;
    case ZYDIS_MNEMONIC_RCPPS:
    case ZYDIS_MNEMONIC_RCPSS:
    case ZYDIS_MNEMONIC_VRCPPS:
    case ZYDIS_MNEMONIC_VRCPSS:
        return fpu_reciprocal;
    case ZYDIS_MNEMONIC_RSQRTPS:
    case ZYDIS_MNEMONIC_RSQRTSS:
    case ZYDIS_MNEMONIC_VRSQRTPS:
    case ZYDIS_MNEMONIC_VRSQRTSS:
        return fpu_reciprocal_root;
    case ZYDIS_MNEMONIC_DPPS:
    case ZYDIS_MNEMONIC_DPPD:
    case ZYDIS_MNEMONIC_VDPPS:
    case ZYDIS_MNEMONIC_VDPPD:
        return fpu_dot_product;
    case ZYDIS_MNEMONIC_VZEROALL:
    case ZYDIS_MNEMONIC_VZEROUPPER:
        return insn->in_64bit_mode ? NULL : fpu_zero_legacy_vectors;
    case ZYDIS_MNEMONIC_MASKMOVQ:
    case ZYDIS_MNEMONIC_MASKMOVDQU:
    case ZYDIS_MNEMONIC_VMASKMOVDQU:
        return fpu_store_masked_bytes;
    case ZYDIS_MNEMONIC_VMASKMOVPS:
    case ZYDIS_MNEMONIC_VMASKMOVPD:
    case ZYDIS_MNEMONIC_VPMASKMOVD:
    case ZYDIS_MNEMONIC_VPMASKMOVQ:
        return fpu_move_masked;
    case ZYDIS_MNEMONIC_VGATHERDPS:
    case ZYDIS_MNEMONIC_VGATHERDPD:
    case ZYDIS_MNEMONIC_VGATHERQPS:
    case ZYDIS_MNEMONIC_VGATHERQPD:
    case ZYDIS_MNEMONIC_VPGATHERDD:
    case ZYDIS_MNEMONIC_VPGATHERDQ:
    case ZYDIS_MNEMONIC_VPGATHERQD:
    case ZYDIS_MNEMONIC_VPGATHERQQ:
        return fpu_gather;
    default:
        return NULL;
    }
}
