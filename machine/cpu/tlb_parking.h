/*
 * Keeps the lower half of the TLB while another address space is in use, since processes that talk
 * to each other switch tens of thousands of times a second. Private to the TLB.
 *
 * A parked space's page tables stay tracked. It is discarded as a whole when one of them is
 * written, or is reached from another space, so what comes back is what fresh walks would give.
 */
#pragma once

#include "machine/cpu/tlb.h"

struct parking *parking_create(void);
void parking_destroy(struct parking *parking);

/* Copies the lower half, and takes over its tables, unless it is too large to be worth that. */
void parking_leave(struct tlb *tlb);

/* Fills the lower half, which is empty, with whatever was parked under the present root. */
void parking_return(struct tlb *tlb);

/* Discards the space that `table` is parked with, and stops tracking its tables. */
void parking_discard(struct tlb *tlb, const struct frame *table);
void parking_discard_all(struct tlb *tlb);

void parking_drop_fetches(struct parking *parking);

/* What tlb.c provides: the two fills, for a page whose tables are tracked already. */
void tlb_install(struct tlb *tlb, enum privilege privilege, gva_t page, uint8_t *host,
                 bool may_write);
void tlb_install_fetch(struct tlb *tlb, bool is_kernel, gva_t page, uint32_t key);
