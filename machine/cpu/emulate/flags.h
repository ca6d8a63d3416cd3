/* Computing and loading RFLAGS. */
#pragma once

#include "machine/cpu/state.h"

/* ZF, SF and PF of a result of `size` bytes. */
uint64_t flags_of_result(uint64_t result, unsigned size);

/* All six status flags of `left` - `right`. */
uint64_t flags_of_comparison(uint64_t left, uint64_t right, unsigned size);

/* The flags that popf may change at the current privilege. */
uint64_t flags_changeable(const struct cpu *cpu);
