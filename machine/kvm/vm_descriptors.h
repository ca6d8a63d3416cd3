/* The processor's mode, and the descriptor tables that go with it. Private to the VM. */
#pragma once

#include "base/guest.h"

#include <linux/kvm.h>

/*
 * Fills the page STUB_DESCRIPTORS, given the address of the stubs in the VM, and turns `registers`
 * from the state after reset into ring 0 of long mode, all but CR3.
 */
void vm_descriptors_build(void *page, gva_t stubs, struct kvm_sregs *registers);

/* The stack pointer from which iretq leads to STUB_ENTER in ring 3. */
gva_t vm_descriptors_entry_frame(gva_t stubs);
