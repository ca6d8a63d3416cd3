#include "machine/cpu/emulate/stack.h"

#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/mmu.h"

#include <assert.h>
#include <string.h>

/* Items are packed and unpacked by whole words, whatever their size. The last still fits. */
#define BUFFER_SIZE (STACK_MAX_ITEMS * sizeof(uint64_t))

static gva_t locate_items(struct cpu *cpu, uint64_t offset, size_t size, unsigned count,
                          enum access access)
{
    assert(count <= STACK_MAX_ITEMS);
    gva_t address =
        segment_linear_address(cpu, SEG_SS, stack_wrap(cpu, offset), size * count, access);
    segment_check_alignment(cpu, address, size);
    return address;
}

void stack_read(struct cpu *cpu, uint64_t offset, unsigned size, uint64_t *items, unsigned count)
{
    gva_t address = locate_items(cpu, offset, size, count, ACCESS_READ);
    uint8_t bytes[BUFFER_SIZE] = {0};
    mmu_read(cpu, address, bytes, (size_t)size * count, mmu_current_privilege(cpu));
    for (size_t i = 0; i < count; i++) {
        memcpy(&items[i], &bytes[i * size], sizeof(items[i]));
        items[i] &= size_mask(size);
    }
}

uint64_t stack_peek(struct cpu *cpu, unsigned size)
{
    uint64_t value = 0;
    segment_read(cpu, SEG_SS, stack_wrap(cpu, cpu->gpr[RSP]), &value, size);
    return value;
}

void stack_push_items(struct cpu *cpu, unsigned size, const uint64_t *items, unsigned count)
{
    size_t total = (size_t)size * count;
    uint64_t top = cpu->gpr[RSP] - total;
    gva_t address = locate_items(cpu, top, size, count, ACCESS_WRITE);
    uint8_t bytes[BUFFER_SIZE];
    for (size_t i = 0; i < count; i++) {
        memcpy(&bytes[i * size], &items[i], sizeof(items[i]));
    }
    mmu_write(cpu, address, bytes, total, mmu_current_privilege(cpu));
    stack_set_pointer(cpu, top);
}
