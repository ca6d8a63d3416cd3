/*
 * The x87, MMX, SSE and AVX instructions that cannot be left to the host, because hosts differ in
 * their results or because they touch memory in ways that one operand does not describe.
 *
 * The rest of the x87 is here too, for hosts whose own cannot be used.
 *
 * Handlers follow the contract of emulate/emulate.h, work on `cpu->fpu`, and leave the host's own
 * floating-point state as they found it.
 */
#pragma once

#include "machine/cpu/emulate/emulate.h"

void fpu_reset(struct fpu *fpu);

/* A digest of what the guest can observe of `fpu`. */
uint64_t fpu_digest(const struct fpu *fpu, uint64_t seed);

void fpu_describe(const struct fpu *fpu, struct guest_fpu *registers);

/* The handler of `insn`, or NULL if this folder has none. It calls fpu_check_usable() itself. */
insn_handler *fpu_find_handler(const struct insn *insn);

/*
 * Whether this host's x87 sets the status word as the model does, also where the manuals leave it
 * open. If not, no x87 instruction may be copied: fpu_find_software_x87() has a handler for the
 * rest.
 */
bool fpu_host_x87_is_faithful(void);
insn_handler *fpu_find_software_x87(const struct insn *insn);

/*
 * Raises what an instruction of `units` (enum unit) meets before it starts: #UD or #NM by CR0, CR4
 * and XCR0, then, for x87 and MMX, #MF if an unmasked x87 exception is pending. The translator
 * calls it for what it copies, so every x87 instruction that does not wait has a handler.
 */
void fpu_check_usable(struct cpu *cpu, unsigned units);

/*
 * The host always runs with SSE exceptions masked. For a guest that unmasks some, the engine runs
 * each instruction alone, under this MXCSR in place of the guest's.
 */
uint32_t fpu_simd_trial_mxcsr(uint32_t mxcsr);

/*
 * Whether the flags that such a trial `raised` make a SIMD exception. Sets `*reported` to the flags
 * that the guest's MXCSR gains.
 */
bool fpu_simd_traps(uint32_t mxcsr, uint32_t raised, uint32_t *reported);
