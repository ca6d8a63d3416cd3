/* The protection of I/O ports. */
#pragma once

#include "machine/cpu/state.h"

/* Raises #GP unless IOPL or the TSS's bitmap allows `size` bytes at `port`. */
void port_check_access(struct cpu *cpu, uint16_t port, unsigned size);
