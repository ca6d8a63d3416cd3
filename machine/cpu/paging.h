/* The four-level page walk and its permission rules (SDM volume 3, chapter 4). Changes nothing. */
#pragma once

#include "machine/cpu/mmu.h"

#define PAGING_LEVELS 4
#define PAGING_INDEX_BITS 9
#define PAGING_ENTRIES (1u << PAGING_INDEX_BITS)
#define PTE_ADDRESS (BIT(CPU_PHYSICAL_ADDRESS_BITS) - GUEST_PAGE_SIZE)
#define PTE_ABOVE_ADDRESS (BIT(52) - BIT(CPU_PHYSICAL_ADDRESS_BITS))
#define PTE_LARGE_PAT BIT(12)

enum walk_result {
    WALK_MAPPED,
    WALK_NOT_PRESENT,
    WALK_RESERVED,
};

struct walk {
    gpa_t physical;
    unsigned depth;                   /* entries used, from the root down; 0 with paging off */
    uint64_t *entries[PAGING_LEVELS]; /* in guest RAM */
    uint64_t rights; /* PTE_WRITABLE and PTE_USER if at every level, PTE_NO_EXECUTE if at any */
};

/* `address` is canonical. A table that is not in RAM maps nothing. */
enum walk_result paging_walk(const struct cpu *cpu, uint64_t cr3, gva_t address, struct walk *walk);

/* `access` is one kind, or a read and a write. */
bool paging_permits(const struct cpu *cpu, const struct walk *walk, enum access access,
                    enum privilege privilege);

uint32_t paging_error_code(const struct cpu *cpu, enum walk_result result, enum access access,
                           enum privilege privilege);
