/*
 * The small world in which a test program runs, at the same addresses on the host and in the
 * guest: two pages of code, and four of data of which the last is read-only. Both appear again
 * above 4 GiB. Everything near them is unmapped.
 */
#pragma once

#include "machine/cpu/state.h"

#define ARENA_CODE UINT64_C(0x10000000)
#define ARENA_CODE_SIZE (2 * GUEST_PAGE_SIZE)
#define ARENA_DATA UINT64_C(0x10100000)
#define ARENA_WRITABLE_SIZE (3 * GUEST_PAGE_SIZE)
#define ARENA_DATA_SIZE (4 * GUEST_PAGE_SIZE)
#define ARENA_HIGH UINT64_C(0x200100000000) /* added to an address, gives its alias */

/* Linux's selectors, which the guest adopts. */
#define USER_CODE_32 0x23
#define USER_DATA 0x2b
#define USER_CODE_64 0x33

/* Fills the code pages, so that a program stops wherever it leaves its own instructions. */
#define OPCODE_INT3 0xcc

/* Everything that a program can see or change. */
struct snapshot {
    struct fpu fpu;
    uint64_t gpr[GPR_COUNT];
    gva_t rip;
    uint64_t rflags;
    gva_t fs_base;
    gva_t gs_base;
    bool in_64bit_mode;
    uint8_t data[ARENA_DATA_SIZE];
};

/* A program always ends in an exception, which is #BP if nothing went wrong. */
struct outcome {
    struct snapshot state;
    unsigned vector;
    uint32_t error_code;
    gva_t fault_address;
    uint64_t branches; /* counted up to the handler's first instruction */
};

/* The offset of `address` from `start` or its alias. It is huge for an address below them. */
static inline uint64_t arena_offset(gva_t address, gva_t start)
{
    return address - start - (address >= ARENA_HIGH ? ARENA_HIGH : 0);
}

static inline bool arena_holds(gva_t address, uint64_t size, uint64_t data_size)
{
    return size <= data_size && arena_offset(address, ARENA_DATA) <= data_size - size;
}
