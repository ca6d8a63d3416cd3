/* The side of the page tables that only the VM uses: their memory, upper half and changes. */
#pragma once

#include "machine/kvm/page_tables.h"
#include "machine/kvm/vm_stubs.h"

/* The roots and the upper half's tables come on top of VM_TABLE_COUNT. */
#define TABLES_RESERVED 512
#define TABLES_SIZE ((VM_TABLE_COUNT + TABLES_RESERVED) * GUEST_PAGE_SIZE)

/* What KVM has to be told before the next run. */
struct table_changes {
    bool is_everything; /* too much to list, or tables that KVM knows have found a new use */
    size_t count;
    uint32_t offsets[STUB_REWRITE_COUNT]; /* of entries, in the tables' memory */
};

/* Borrows TABLES_SIZE zeroed bytes, which the VM sees at `address`. */
struct page_tables *page_tables_create(const struct ram *ram, void *memory, gpa_t address);
void page_tables_destroy(struct page_tables *tables);

gpa_t page_tables_root(const struct page_tables *tables, unsigned space);

/* Maps a vacant page in the upper half of every space. `flags` are PTE_*, PTE_LARGE included. */
void page_tables_map_upper(struct page_tables *tables, gva_t address, gpa_t frame, uint64_t flags);

/* The caller empties the list once it has dealt with it. */
struct table_changes *page_tables_changes(struct page_tables *tables);
