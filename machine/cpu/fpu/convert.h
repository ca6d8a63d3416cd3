/* The x87's operands in memory: floating-point numbers, integers and packed decimals. */
#pragma once

#include "machine/cpu/fpu/extended.h"
#include "machine/cpu/insn.h"
#include "machine/cpu/state.h"

/* The exact value, a signalling NaN included. The only flag is X87_DENORMAL, for a narrow one. */
struct x87_result convert_read_operand(struct cpu *cpu, const struct insn *insn);

/* Gives `value` the format of the instruction's operand. Returns the flags that this raises. */
uint16_t convert_to_operand(const struct insn *insn, struct extended value, uint16_t control,
                            uint8_t bytes[X87_REGISTER_SIZE]);
