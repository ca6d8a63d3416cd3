/* A CPU with a mirror, whose page tables the test edits as a guest kernel would. */
#pragma once

#include "../../cpu/behaviour/testing.h"
#include "machine/cpu/mmu_engine.h"
#include "machine/kvm/mirror.h"
#include "machine/kvm/page_tables.h"

#define USER_PAGE (PTE_PRESENT | PTE_USER | PTE_ACCESSED | PTE_WRITABLE | PTE_DIRTY)

/* The rig keeps this frame, which maps RAM for the kernel in the upper half of every root. */
#define RIG_KERNEL_TABLE (100 * GUEST_PAGE_SIZE)

struct rig {
    struct ram ram;
    struct cpu *cpu;
    struct vm *vm;           /* NULL on a host that cannot run one */
    struct ram table_memory; /* used only without a VM */
    struct page_tables *tables;
    struct mirror *mirror;
    unsigned space;
};

void rig_start(struct rig *rig, uint64_t ram_size, gpa_t root);
void rig_release(struct rig *rig);

/* Loads CR3, and selects its space. */
void rig_switch(struct rig *rig, gpa_t root);

/* Stores through the TLB, directly if it allows. */
void rig_store(struct rig *rig, gpa_t address, uint64_t value);
uint64_t rig_load(const struct rig *rig, gpa_t address);

struct vm_mapping rig_mapping(const struct rig *rig, gva_t address);

/* These run in the VM, or follow its tables if there is none. They return false at a fault. */
bool rig_load_in_vm(struct rig *rig, gva_t address, uint64_t *value);
bool rig_store_in_vm(struct rig *rig, gva_t address, uint64_t value);
