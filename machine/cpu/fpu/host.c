/* Chooses between the host's x87 and the one in software. */
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"

#define ALL_CODES (X87_C0 | X87_C1 | X87_C2 | X87_C3)
#define KEPT_CODES (X87_C0 | X87_C2 | X87_C3)

/* The status word, without TOP, after `code` has run on a stack of 2 and 3 with every code set. */
#define STATUS_AFTER(code)                                                               \
    ({                                                                                   \
        struct x87_state saved;                                                          \
        struct x87_state probe = {                                                       \
            .control = X87_CONTROL_DEFAULT, .status = ALL_CODES, .tags = X87_ALL_EMPTY}; \
        x87_push(&probe, extended_from_integer(3, false));                               \
        x87_push(&probe, extended_from_integer(2, false));                               \
        __asm__ volatile("fnsave %0; frstor %1; " code "; fnsave %1; frstor %0"          \
                         : "=m"(saved), "+m"(probe)                                      \
                         :                                                               \
                         : "cc");                                                        \
        probe.status & ~X87_TOP;                                                         \
    })

bool fpu_host_x87_is_faithful(void)
{
    return STATUS_AFTER("fdiv %%st(1), %%st") == (ALL_CODES | X87_INEXACT) &&
           STATUS_AFTER("fsqrt") == (KEPT_CODES | X87_INEXACT) &&
           STATUS_AFTER("faddp; fld1; fmulp; frndint; fchs") == KEPT_CODES &&
           STATUS_AFTER("fxch; fst %%st(2); fincstp; fdecstp") == KEPT_CODES &&
           STATUS_AFTER("fcomi; fucomi; fcmovb %%st(1), %%st; fcmovnb %%st(1), %%st; fnop") ==
               ALL_CODES &&
           STATUS_AFTER("fld %%st(2)") == (KEPT_CODES | X87_INVALID | X87_STACK_FAULT);
}

insn_handler *fpu_find_software_x87(const struct insn *insn)
{
    switch (insn->mnemonic) {
    case ZYDIS_MNEMONIC_FADD:
    case ZYDIS_MNEMONIC_FADDP:
    case ZYDIS_MNEMONIC_FIADD:
    case ZYDIS_MNEMONIC_FSUB:
    case ZYDIS_MNEMONIC_FSUBP:
    case ZYDIS_MNEMONIC_FISUB:
    case ZYDIS_MNEMONIC_FSUBR:
    case ZYDIS_MNEMONIC_FSUBRP:
    case ZYDIS_MNEMONIC_FISUBR:
    case ZYDIS_MNEMONIC_FMUL:
    case ZYDIS_MNEMONIC_FMULP:
    case ZYDIS_MNEMONIC_FIMUL:
    case ZYDIS_MNEMONIC_FDIV:
    case ZYDIS_MNEMONIC_FDIVP:
    case ZYDIS_MNEMONIC_FIDIV:
    case ZYDIS_MNEMONIC_FDIVR:
    case ZYDIS_MNEMONIC_FDIVRP:
    case ZYDIS_MNEMONIC_FIDIVR:
        return fpu_arithmetic;
    case ZYDIS_MNEMONIC_FABS:
    case ZYDIS_MNEMONIC_FCHS:
    case ZYDIS_MNEMONIC_FSQRT:
    case ZYDIS_MNEMONIC_FRNDINT:
        return fpu_unary;
    case ZYDIS_MNEMONIC_FCOM:
    case ZYDIS_MNEMONIC_FCOMP:
    case ZYDIS_MNEMONIC_FCOMPP:
    case ZYDIS_MNEMONIC_FUCOM:
    case ZYDIS_MNEMONIC_FUCOMP:
    case ZYDIS_MNEMONIC_FUCOMPP:
    case ZYDIS_MNEMONIC_FICOM:
    case ZYDIS_MNEMONIC_FICOMP:
    case ZYDIS_MNEMONIC_FCOMI:
    case ZYDIS_MNEMONIC_FCOMIP:
    case ZYDIS_MNEMONIC_FUCOMI:
    case ZYDIS_MNEMONIC_FUCOMIP:
    case ZYDIS_MNEMONIC_FTST:
        return fpu_compare;
    case ZYDIS_MNEMONIC_FXAM:
        return fpu_fxam;
    case ZYDIS_MNEMONIC_FNOP:
    case ZYDIS_MNEMONIC_FINCSTP:
    case ZYDIS_MNEMONIC_FDECSTP:
        return fpu_move_top;
    case ZYDIS_MNEMONIC_FLD:
    case ZYDIS_MNEMONIC_FILD:
        return fpu_load;
    case ZYDIS_MNEMONIC_FLD1:
    case ZYDIS_MNEMONIC_FLDL2T:
    case ZYDIS_MNEMONIC_FLDL2E:
    case ZYDIS_MNEMONIC_FLDPI:
    case ZYDIS_MNEMONIC_FLDLG2:
    case ZYDIS_MNEMONIC_FLDLN2:
    case ZYDIS_MNEMONIC_FLDZ:
        return fpu_load_constant;
    case ZYDIS_MNEMONIC_FXCH:
        return fpu_fxch;
    case ZYDIS_MNEMONIC_FCMOVB:
    case ZYDIS_MNEMONIC_FCMOVBE:
    case ZYDIS_MNEMONIC_FCMOVE:
    case ZYDIS_MNEMONIC_FCMOVU:
    case ZYDIS_MNEMONIC_FCMOVNB:
    case ZYDIS_MNEMONIC_FCMOVNBE:
    case ZYDIS_MNEMONIC_FCMOVNE:
    case ZYDIS_MNEMONIC_FCMOVNU:
        return fpu_fcmov;
    case ZYDIS_MNEMONIC_FST:
    case ZYDIS_MNEMONIC_FSTP:
    case ZYDIS_MNEMONIC_FSTPNCE:
    case ZYDIS_MNEMONIC_FIST:
    case ZYDIS_MNEMONIC_FISTP:
    case ZYDIS_MNEMONIC_FISTTP:
    case ZYDIS_MNEMONIC_FBSTP:
        return insn_memory_operand(insn) ? fpu_store : fpu_store_register;
    default:
        return fpu_find_handler(insn);
    }
}
