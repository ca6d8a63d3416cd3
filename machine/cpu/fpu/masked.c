/*
 * Masked moves and gathers. Only the selected elements are accessed, lowest first, so the others
 * cause no fault and set no accessed or dirty bit. A fault leaves registers and memory unchanged.
 */
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"
#include "machine/cpu/mmu.h"

#include <string.h>

#define SELECTED 0x80u
#define MMX_SIZE 8
#define GATHER_WIDE_INDEX 1 /* in the opcode */

/* Consecutive elements in memory, of which `mask` selects some. */
struct elements {
    uint64_t offset;
    size_t size;
    size_t total_size;
    const uint8_t *mask;
};

static bool is_selected(const uint8_t *mask, size_t start, size_t size)
{
    return mask[start + size - 1] & SELECTED;
}

static void read_element(struct cpu *cpu, const struct insn *insn, uint64_t offset, uint8_t *data,
                         size_t size)
{
    gva_t address = segment_linear_address(cpu, insn->memory.segment, offset, size, ACCESS_READ);
    mmu_read(cpu, address, data, size, mmu_current_privilege(cpu));
}

static void store_selected(struct cpu *cpu, const struct insn *insn, struct elements elements,
                           const uint8_t *data)
{
    enum privilege privilege = mmu_current_privilege(cpu);
    size_t size = elements.size;
    gva_t addresses[YMM_SIZE] = {0};
    for (size_t at = 0; at < elements.total_size; at += size) {
        if (is_selected(elements.mask, at, size)) {
            addresses[at] = segment_linear_address(cpu, insn->memory.segment, elements.offset + at,
                                                   size, ACCESS_WRITE);
            mmu_probe(cpu, addresses[at], size, ACCESS_WRITE, privilege);
        }
    }
    for (size_t at = 0; at < elements.total_size; at += size) {
        if (is_selected(elements.mask, at, size)) {
            mmu_write(cpu, addresses[at], data + at, size, privilege);
        }
    }
}

/* MMX registers are the physical x87 registers, whatever TOP is. */
static const uint8_t *mmx_register(const struct x87_state *x87, unsigned number)
{
    unsigned top = (x87->status & X87_TOP) >> X87_TOP_SHIFT;
    return x87->stack[(number - top) % X87_REGISTER_COUNT];
}

/* maskmovq and maskmovdqu. */
void fpu_store_masked_bytes(struct cpu *cpu, const struct insn *insn)
{
    unsigned data = insn->operands[0].reg;
    unsigned mask = insn->operands[1].reg;
    struct elements elements = {.offset = cpu->gpr[RDI] & size_mask(insn->address_size), .size = 1};
    if (insn->mnemonic == ZYDIS_MNEMONIC_MASKMOVQ) {
        fpu_check_usable(cpu, UNIT_MMX);
        struct x87_state *x87 = &cpu->fpu.x87;
        elements.total_size = MMX_SIZE;
        elements.mask = mmx_register(x87, mask);
        store_selected(cpu, insn, elements, mmx_register(x87, data));
        x87_set_words(x87, x87->control, x87->status & ~X87_TOP, 0);
    } else {
        fpu_check_usable(cpu, vector_unit(insn));
        elements.total_size = XMM_SIZE;
        elements.mask = cpu->fpu.ymm[mask].u8;
        store_selected(cpu, insn, elements, cpu->fpu.ymm[data].u8);
    }
}

/* vmaskmov and vpmaskmov, in either direction. */
void fpu_move_masked(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, UNIT_AVX);
    bool is_wide =
        insn->mnemonic == ZYDIS_MNEMONIC_VMASKMOVPD || insn->mnemonic == ZYDIS_MNEMONIC_VPMASKMOVQ;
    struct elements elements = {
        .offset = operand_offset(cpu, insn),
        .size = is_wide ? sizeof(uint64_t) : sizeof(uint32_t),
        .total_size = vector_size(insn),
        .mask = cpu->fpu.ymm[insn->operands[1].reg].u8,
    };
    if (insn->operands[0].kind == OPERAND_MEMORY) {
        store_selected(cpu, insn, elements, cpu->fpu.ymm[insn->operands[2].reg].u8);
        return;
    }
    union vector_register result = {0};
    for (size_t at = 0; at < elements.total_size; at += elements.size) {
        if (is_selected(elements.mask, at, elements.size)) {
            read_element(cpu, insn, elements.offset + at, result.u8 + at, elements.size);
        }
    }
    cpu->fpu.ymm[insn->operands[0].reg] = result;
}

void fpu_gather(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_usable(cpu, UNIT_AVX);
    const struct memory_operand *memory = &insn->memory;
    union vector_register *destination = &cpu->fpu.ymm[insn->operands[0].reg];
    union vector_register *mask = &cpu->fpu.ymm[insn->operands[2].reg];
    const union vector_register *indices = &cpu->fpu.ymm[memory->index];
    bool has_wide_index = insn->encoding.opcode & GATHER_WIDE_INDEX;
    size_t size = insn->encoding.is_wide ? sizeof(uint64_t) : sizeof(uint32_t);
    size_t count = vector_size(insn) / (has_wide_index ? sizeof(uint64_t) : size);
    uint64_t base = memory->base == NO_REGISTER ? 0 : cpu->gpr[memory->base];

    union vector_register result = {0};
    for (size_t i = 0; i < count; i++) {
        size_t at = i * size;
        memcpy(result.u8 + at, destination->u8 + at, size);
        if (is_selected(mask->u8, at, size)) {
            uint64_t index = has_wide_index ? indices->u64[i] : (uint64_t)(int32_t)indices->u32[i];
            uint64_t offset = base + index * memory->scale + (uint64_t)memory->displacement;
            read_element(cpu, insn, offset & size_mask(insn->address_size), result.u8 + at, size);
        }
    }
    *destination = result;
    *mask = (union vector_register){0};
}
