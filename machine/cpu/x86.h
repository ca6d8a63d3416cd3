/* Architectural constants, named as in Intel's manual (SDM). */
#pragma once

#include "base/guest.h"

#define X86_MAX_INSTRUCTION_SIZE 15

#define FLAG_CF BIT(0)
#define FLAG_FIXED BIT(1)
#define FLAG_PF BIT(2)
#define FLAG_AF BIT(4)
#define FLAG_ZF BIT(6)
#define FLAG_SF BIT(7)
#define FLAG_TF BIT(8)
#define FLAG_IF BIT(9)
#define FLAG_DF BIT(10)
#define FLAG_OF BIT(11)
#define FLAG_IOPL_SHIFT 12
#define FLAG_IOPL (BIT(12) | BIT(13))
#define FLAG_NT BIT(14)
#define FLAG_RF BIT(16)
#define FLAG_VM BIT(17)
#define FLAG_AC BIT(18)
#define FLAG_VIF BIT(19)
#define FLAG_VIP BIT(20)
#define FLAG_ID BIT(21)
#define FLAGS_STATUS (FLAG_CF | FLAG_PF | FLAG_AF | FLAG_ZF | FLAG_SF | FLAG_OF)

#define CR0_PE BIT(0)
#define CR0_MP BIT(1)
#define CR0_EM BIT(2)
#define CR0_TS BIT(3)
#define CR0_ET BIT(4)
#define CR0_NE BIT(5)
#define CR0_WP BIT(16)
#define CR0_AM BIT(18)
#define CR0_NW BIT(29)
#define CR0_CD BIT(30)
#define CR0_PG BIT(31)

#define CR4_TSD BIT(2)
#define CR4_DE BIT(3)
#define CR4_PSE BIT(4)
#define CR4_PAE BIT(5)
#define CR4_MCE BIT(6)
#define CR4_PGE BIT(7)
#define CR4_PCE BIT(8)
#define CR4_OSFXSR BIT(9)
#define CR4_OSXMMEXCPT BIT(10)
#define CR4_UMIP BIT(11)
#define CR4_FSGSBASE BIT(16)
#define CR4_OSXSAVE BIT(18)
#define CR4_SMEP BIT(20)
#define CR4_SMAP BIT(21)

#define EFER_SCE BIT(0)
#define EFER_LME BIT(8)
#define EFER_LMA BIT(10)
#define EFER_NXE BIT(11)

#define XCR0_X87 BIT(0)
#define XCR0_SSE BIT(1)
#define XCR0_AVX BIT(2)

#define DR6_HITS 0xfu
#define DR6_BD BIT(13)
#define DR6_BS BIT(14)
#define DR6_BT BIT(15)
#define DR6_FIXED 0xffff0ff0u
#define DR7_ENABLES 0xffu
#define DR7_FIXED BIT(10)
#define DR7_GD BIT(13)
#define DEBUG_ADDRESS_COUNT 4

#define MXCSR_EXCEPTIONS 0x3fu
#define MXCSR_MASK_SHIFT 7
#define MXCSR_MASKS (MXCSR_EXCEPTIONS << MXCSR_MASK_SHIFT)
#define MXCSR_DEFAULT MXCSR_MASKS
/* The same six bits are flags in the x87 status word and masks in its control word. */
#define X87_EXCEPTIONS 0x3fu

#define PTE_PRESENT BIT(0)
#define PTE_WRITABLE BIT(1)
#define PTE_USER BIT(2)
#define PTE_ACCESSED BIT(5)
#define PTE_DIRTY BIT(6)
#define PTE_LARGE BIT(7)
#define PTE_GLOBAL BIT(8)
#define PTE_NO_EXECUTE BIT(63)

/* The error code of a page fault. */
#define PF_PRESENT BIT(0)
#define PF_WRITE BIT(1)
#define PF_USER BIT(2)
#define PF_RESERVED BIT(3)
#define PF_FETCH BIT(4)

/* Bits 40 to 55 of a segment descriptor, without the limit's upper bits. */
#define SEGMENT_TYPE 0xfu
#define SEGMENT_ACCESSED BIT(0)
#define SEGMENT_WRITABLE BIT(1)    /* data */
#define SEGMENT_READABLE BIT(1)    /* code */
#define SEGMENT_EXPAND_DOWN BIT(2) /* data */
#define SEGMENT_CONFORMING BIT(2)  /* code */
#define SEGMENT_CODE BIT(3)
#define SEGMENT_NOT_SYSTEM BIT(4)
#define SEGMENT_DPL_SHIFT 5
#define SEGMENT_PRESENT BIT(7)
#define SEGMENT_LONG BIT(13)
#define SEGMENT_BIG BIT(14)
#define SEGMENT_GRANULAR BIT(15)

enum segment_register {
    SEG_ES,
    SEG_CS,
    SEG_SS,
    SEG_DS,
    SEG_FS,
    SEG_GS,
    SEG_COUNT,
};

enum vector {
    VECTOR_DE = 0,
    VECTOR_DB = 1,
    VECTOR_NMI = 2,
    VECTOR_BP = 3,
    VECTOR_OF = 4,
    VECTOR_BR = 5,
    VECTOR_UD = 6,
    VECTOR_NM = 7,
    VECTOR_DF = 8,
    VECTOR_TS = 10,
    VECTOR_NP = 11,
    VECTOR_SS = 12,
    VECTOR_GP = 13,
    VECTOR_PF = 14,
    VECTOR_MF = 16,
    VECTOR_AC = 17,
    VECTOR_XM = 19,
};

static inline bool is_canonical(gva_t address)
{
    return (gva_t)sign_extend(address, 6) == address;
}
