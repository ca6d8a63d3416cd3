/*
 * The mirror's dealings with the TLB: which frames it watches as tables or code, and which it has
 * lent to the VM for writing. What the TLB reports is only noted here, in the spaces concerned.
 */
#pragma once

#include "machine/kvm/mirror_state.h"

/* These are for `struct tlb_watcher`, with the mirror as their context. */
void mirror_frames_before_write(void *context, uint32_t number);
void mirror_frames_recall(void *context, uint32_t number);

/* From adding to removal, a write to the table's source makes the table stale. */
void mirror_frames_add_table(struct mirror_table *table);
void mirror_frames_remove_table(struct mirror_table *table);

/* Takes a stale table of the highest level, and watches it again. NULL if there is none. */
struct mirror_table *mirror_frames_take_stale(struct mirror_space *space);

/* From adding to removal, a write to the page is a change of the space's code. */
void mirror_frames_add_code(struct mirror_space *space, const uint8_t *page);
void mirror_frames_remove_code(struct mirror_space *space);

/* These take `size` bytes of whole pages in RAM. Lent frames count as written. */
bool mirror_frames_may_lend(const struct mirror *mirror, const uint8_t *pages, size_t size);
void mirror_frames_lend(struct mirror_space *space, gva_t address, const uint8_t *pages,
                        size_t size);
void mirror_frames_take_back(struct mirror_space *space, const uint8_t *pages, size_t size);

/* Takes a recalled frame that is still both lent to the space and guarded, if there is one. */
bool mirror_frames_take_recall(struct mirror_space *space, uint32_t *number);
