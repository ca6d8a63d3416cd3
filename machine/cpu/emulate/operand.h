/* Operands and segmented memory, for handlers. Faults go through cpu_raise(). */
#pragma once

#include "machine/cpu/insn.h"
#include "machine/cpu/state.h"

/* Writes a register as an instruction would: 4 bytes clear the upper half, fewer merge. */
void gpr_write(struct cpu *cpu, enum gpr reg, unsigned size, uint64_t value);

/* The memory operand's offset in its segment, cut to the address size. Uses `next_rip`. */
uint64_t operand_offset(const struct cpu *cpu, const struct insn *insn);

/* Operand `index`: a general register, memory of up to 8 bytes, or (to read) an immediate. */
uint64_t operand_read(struct cpu *cpu, const struct insn *insn, unsigned index);
void operand_write(struct cpu *cpu, const struct insn *insn, unsigned index, uint64_t value);

/* Whether segment_linear_address() would succeed. */
bool segment_allows(const struct cpu *cpu, enum segment_register segment, uint64_t offset,
                    size_t size, enum access access);

/* The linear address of `segment`:`offset`, unchecked. */
gva_t segment_add_base(const struct cpu *cpu, enum segment_register segment, uint64_t offset);

/*
 * The linear address of `size` bytes at `segment`:`offset`. Raises #GP or #SS for an address that
 * is not canonical or, outside 64-bit mode, that the segment's type or limit forbids.
 */
gva_t segment_linear_address(struct cpu *cpu, enum segment_register segment, uint64_t offset,
                             size_t size, enum access access);

/* Raises #AC if alignment checking is on and `address` does not suit an operand of `size`. */
void segment_check_alignment(struct cpu *cpu, gva_t address, size_t size);

/* Both checks, then mmu_read() or mmu_write() with the current privilege. */
void segment_read(struct cpu *cpu, enum segment_register segment, uint64_t offset, void *data,
                  size_t size);
void segment_write(struct cpu *cpu, enum segment_register segment, uint64_t offset,
                   const void *data, size_t size);

/* Raises the fault that an access would, apart from #AC, and changes nothing. */
void segment_probe(struct cpu *cpu, enum segment_register segment, uint64_t offset, size_t size,
                   enum access access);
