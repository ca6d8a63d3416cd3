/* The vocabulary for describing a guest, which the machine and the analyzers share. */
#pragma once

#include "base/util.h"

typedef uint64_t gva_t; /* guest-virtual (linear) address */
typedef uint64_t gpa_t; /* guest-physical address; host addresses are pointers */

#define GUEST_PAGE_SHIFT 12
#define GUEST_PAGE_SIZE (UINT64_C(1) << GUEST_PAGE_SHIFT)

static inline uint64_t page_start(uint64_t address)
{
    return address & ~(GUEST_PAGE_SIZE - 1);
}

static inline uint64_t page_offset(uint64_t address)
{
    return address & (GUEST_PAGE_SIZE - 1);
}

/* Bytes from `address` to the end of its page. */
static inline uint64_t page_remaining(uint64_t address)
{
    return GUEST_PAGE_SIZE - page_offset(address);
}

/* A moment of execution: the branch count, and the instructions completed since it advanced. */
struct position {
    uint64_t branches;
    uint64_t steps;
};

#define POSITION_END ((struct position){UINT64_MAX, 0})

static inline bool position_before(struct position a, struct position b)
{
    return a.branches < b.branches || (a.branches == b.branches && a.steps < b.steps);
}

static inline bool position_equal(struct position a, struct position b)
{
    return a.branches == b.branches && a.steps == b.steps;
}

/* General registers, by their number in the instruction encoding. */
enum gpr {
    RAX,
    RCX,
    RDX,
    RBX,
    RSP,
    RBP,
    RSI,
    RDI,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
    GPR_COUNT,
};

/* A copy of the registers that an observer usually wants. */
struct guest_registers {
    uint64_t gpr[GPR_COUNT];
    gva_t rip;
    uint64_t rflags;
    uint64_t cr0;
    uint64_t cr2;
    uint64_t cr3;
    uint64_t cr4;
    gva_t fs_base;
    gva_t gs_base;
    gva_t kernel_gs_base; /* what swapgs would load */
    gva_t syscall_entry;  /* the LSTAR register */
    gva_t idt_base;
    uint16_t cs;
    uint16_t ss;
    uint8_t cpl;
};

struct guest_fpu {
    uint8_t st[8][10]; /* ST(0) first */
    uint8_t ymm[16][32];
    gva_t x87_last_rip;
    uint32_t mxcsr;
    uint16_t x87_control;
    uint16_t x87_status;
    uint16_t x87_tags; /* as fnstenv stores them */
};

/* The other registers, which a debugger wants too. */
struct guest_other_registers {
    uint16_t ds;
    uint16_t es;
    uint16_t fs;
    uint16_t gs;
    uint64_t cr8;
    uint64_t efer;
    uint64_t xcr0;
    gva_t gdt_base;
    struct guest_fpu fpu;
};

/* Kinds of memory access. They combine as bits. */
enum access {
    ACCESS_READ = 1,
    ACCESS_WRITE = 2,
    ACCESS_EXECUTE = 4,
};
