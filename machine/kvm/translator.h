/* Translates guest code for the VM, a page's graph at a time, in the guest's own order. */
#pragma once

#include "machine/kvm/mirror.h"
#include "machine/kvm/store.h"

struct translator;

/* It borrows all three, and fills the constants of the store's frame. */
struct translator *translator_create(struct cpu *cpu, struct store *store, struct mirror *mirror,
                                     bool host_tears_stores);
void translator_destroy(struct translator *translator);

/*
 * The label at `rip` in the selected space, with a body and with `entry`. NULL if the code cannot
 * be fetched. The store must have room.
 */
const struct label *translator_find(struct translator *translator, gva_t rip, enum entry entry);

/* How many instructions it has translated. */
uint64_t translator_work(const struct translator *translator);
