/* One stay of a process in the VM: from the guest's exact state, through any exits, back to it. */
#pragma once

#include "machine/kvm/policy.h"
#include "machine/kvm/translator.h"

struct kvm_engine {
    struct cpu *cpu;
    struct vm *vm;
    struct mirror *mirror;
    struct store store;
    struct translator *translator;
    struct policy policy;
    struct cpu_statistics statistics;
    bool is_retired; /* ring 3 has reached for the upper half, where it might find our code */
};

/*
 * Runs about `length` branches: up to MAX_UNCHECKED_BRANCHES more, and more by `stride` until a
 * kick. Returns false if the instruction at `rip` needs engine_step() next.
 */
bool stay_run(struct kvm_engine *kvm, int64_t length, uint32_t stride);
