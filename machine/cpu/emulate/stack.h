/*
 * The guest's stack, which is 64 bits wide in 64-bit mode and otherwise 32. Reading and moving are
 * separate steps, so that a handler can make all its checks before it changes anything.
 */
#pragma once

#include "machine/cpu/state.h"

#define STACK_MAX_ITEMS 8

/* `offset`, cut to the stack's width. */
static inline uint64_t stack_wrap(const struct cpu *cpu, uint64_t offset)
{
    return cpu_in_64bit_mode(cpu) ? offset : (uint32_t)offset;
}

static inline void stack_set_pointer(struct cpu *cpu, uint64_t offset)
{
    cpu->gpr[RSP] = stack_wrap(cpu, offset);
}

static inline void stack_drop(struct cpu *cpu, uint64_t bytes)
{
    stack_set_pointer(cpu, cpu->gpr[RSP] + bytes);
}

/* Reads `count` items of `size` bytes, from `offset` upward. */
void stack_read(struct cpu *cpu, uint64_t offset, unsigned size, uint64_t *items, unsigned count);

/* The item at the top. */
uint64_t stack_peek(struct cpu *cpu, unsigned size);

/* Pushes all the items or none. The first ends up at the top. */
void stack_push_items(struct cpu *cpu, unsigned size, const uint64_t *items, unsigned count);

static inline void stack_push(struct cpu *cpu, unsigned size, uint64_t value)
{
    stack_push_items(cpu, size, &value, 1);
}
