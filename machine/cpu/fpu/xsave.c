/* fxsave, fxrstor, xsave and xrstor, in the standard format (SDM 1, 10.5 and 13.4). */
#include "machine/cpu/emulate/operand.h"
#include "machine/cpu/fpu/fpu.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"
#include "machine/cpu/mmu.h"

#include <string.h>

#define FXSAVE_ALIGNMENT 16
#define XSAVE_ALIGNMENT 64

struct image {
    uint16_t control;
    uint16_t status;
    uint8_t tags;
    uint8_t reserved0;
    uint16_t opcode;
    uint64_t ip; /* without REX.W: 32 bits, and a selector */
    uint64_t data_pointer;
    uint32_t mxcsr;
    uint32_t mxcsr_mask;
    uint8_t stack[X87_REGISTER_COUNT][XMM_SIZE];
    uint8_t xmm[VECTOR_REGISTER_COUNT][XMM_SIZE];
    uint8_t reserved1[96];
    /* What fxsave knows ends here. */
    uint64_t in_use; /* XSTATE_BV */
    uint64_t must_be_zero[2];
    uint64_t reserved2[5];
    uint8_t ymm_high[VECTOR_REGISTER_COUNT][XMM_SIZE];
};

#define AT(field) offsetof(struct image, field)
_Static_assert(AT(in_use) == 512 && AT(ymm_high) == 576, "the architectural layout");

/* Outside 64-bit mode the upper eight registers are neither saved nor restored. */
static size_t vector_count(const struct insn *insn)
{
    return insn->in_64bit_mode ? VECTOR_REGISTER_COUNT : LEGACY_VECTOR_COUNT;
}

static size_t xsave_size(uint64_t components)
{
    return components & XCR0_AVX ? sizeof(struct image) : AT(ymm_high);
}

static gva_t locate(struct cpu *cpu, const struct insn *insn, size_t size, size_t alignment,
                    enum access access)
{
    gva_t address =
        segment_linear_address(cpu, insn->memory.segment, operand_offset(cpu, insn), size, access);
    if (address % alignment != 0) {
        cpu_raise(cpu, VECTOR_GP, 0);
    }
    return address;
}

/* Checks that the instruction may run, and returns the components that it asks for. */
static uint64_t begin_xsave(struct cpu *cpu)
{
    if (!(cpu->cr4 & CR4_OSXSAVE)) {
        cpu_raise(cpu, VECTOR_UD, 0);
    }
    if (cpu->cr0 & CR0_TS) {
        cpu_raise(cpu, VECTOR_NM, 0);
    }
    return cpu->xcr0 & (uint32_t)cpu->gpr[RAX];
}

/* Hosts track use lazily. Here a component is in use exactly if it is not in its initial state. */
static uint64_t components_in_use(const struct fpu *fpu, size_t vectors)
{
    static const uint8_t zeros[sizeof(fpu->x87.stack)];
    const struct x87_state *x87 = &fpu->x87;
    bool x87_used = x87->control != X87_CONTROL_DEFAULT || x87->status != 0 ||
                    x87->tags != X87_ALL_EMPTY || fpu->x87_last_rip != 0 ||
                    memcmp(x87->stack, zeros, sizeof(zeros)) != 0;
    uint64_t low = fpu->mxcsr ^ MXCSR_DEFAULT;
    uint64_t high = 0;
    for (size_t i = 0; i < vectors; i++) {
        low |= fpu->ymm[i].u64[0] | fpu->ymm[i].u64[1];
        high |= fpu->ymm[i].u64[2] | fpu->ymm[i].u64[3];
    }
    return (x87_used ? XCR0_X87 : 0) | (low ? XCR0_SSE : 0) | (high ? XCR0_AVX : 0);
}

static void fill_image(struct image *image, const struct fpu *fpu, const struct insn *insn)
{
    memset(image, 0, AT(xmm));
    image->control = fpu->x87.control;
    image->status = fpu->x87.status;
    image->tags = x87_abridged_tags(&fpu->x87);
    image->ip = insn->encoding.is_wide ? fpu->x87_last_rip : (uint32_t)fpu->x87_last_rip;
    image->mxcsr = fpu->mxcsr;
    image->mxcsr_mask = MXCSR_SUPPORTED;
    for (size_t i = 0; i < X87_REGISTER_COUNT; i++) {
        memcpy(image->stack[i], fpu->x87.stack[i], X87_REGISTER_SIZE);
    }
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        memcpy(image->xmm[i], fpu->ymm[i].u8, XMM_SIZE);
        memcpy(image->ymm_high[i], fpu->ymm[i].u8 + XMM_SIZE, XMM_SIZE);
    }
}

static void write_part(struct cpu *cpu, gva_t address, const struct image *image, size_t start,
                       size_t end)
{
    mmu_write(cpu, address + start, (const uint8_t *)image + start, end - start,
              mmu_current_privilege(cpu));
}

/* The caller has probed the whole area, so that no part faults after another was written. */
static void save(struct cpu *cpu, const struct insn *insn, gva_t address, uint64_t components)
{
    struct image image;
    fill_image(&image, &cpu->fpu, insn);
    size_t vectors_size = vector_count(insn) * XMM_SIZE;
    if (components & XCR0_X87) {
        write_part(cpu, address, &image, 0, AT(mxcsr));
        write_part(cpu, address, &image, AT(stack), AT(xmm));
    }
    if (components & (XCR0_SSE | XCR0_AVX)) {
        write_part(cpu, address, &image, AT(mxcsr), AT(stack));
    }
    if (components & XCR0_SSE) {
        write_part(cpu, address, &image, AT(xmm), AT(xmm) + vectors_size);
    }
    if (components & XCR0_AVX) {
        write_part(cpu, address, &image, AT(ymm_high), AT(ymm_high) + vectors_size);
    }
}

static const struct image initial = {.control = X87_CONTROL_DEFAULT};

static void restore_x87(struct fpu *fpu, bool is_wide, const struct image *image)
{
    x87_set_words(&fpu->x87, image->control, image->status, x87_expand_tags(image->tags));
    for (size_t i = 0; i < X87_REGISTER_COUNT; i++) {
        memcpy(fpu->x87.stack[i], image->stack[i], X87_REGISTER_SIZE);
    }
    fpu->x87_last_rip = is_wide ? image->ip : (uint32_t)image->ip;
}

/* Loads those of `components` that are `present` from the image, and initialises the others. */
static void restore(struct cpu *cpu, const struct insn *insn, const struct image *image,
                    uint64_t components, uint64_t present)
{
    struct fpu *fpu = &cpu->fpu;
    if (components & (XCR0_SSE | XCR0_AVX)) {
        if (image->mxcsr & ~MXCSR_SUPPORTED) {
            cpu_raise(cpu, VECTOR_GP, 0);
        }
        fpu->mxcsr = image->mxcsr;
    }
    if (components & XCR0_X87) {
        restore_x87(fpu, insn->encoding.is_wide, present & XCR0_X87 ? image : &initial);
    }
    const struct image *low = present & XCR0_SSE ? image : &initial;
    const struct image *high = present & XCR0_AVX ? image : &initial;
    for (size_t i = 0; i < vector_count(insn); i++) {
        if (components & XCR0_SSE) {
            memcpy(fpu->ymm[i].u8, low->xmm[i], XMM_SIZE);
        }
        if (components & XCR0_AVX) {
            memcpy(fpu->ymm[i].u8 + XMM_SIZE, high->ymm_high[i], XMM_SIZE);
        }
    }
}

void fpu_fxsave(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_x87_present(cpu);
    gva_t address = locate(cpu, insn, AT(in_use), FXSAVE_ALIGNMENT, ACCESS_WRITE);
    mmu_probe(cpu, address, AT(in_use), ACCESS_WRITE, mmu_current_privilege(cpu));
    save(cpu, insn, address, XCR0_X87 | XCR0_SSE);
}

void fpu_fxrstor(struct cpu *cpu, const struct insn *insn)
{
    fpu_check_x87_present(cpu);
    gva_t address = locate(cpu, insn, AT(in_use), FXSAVE_ALIGNMENT, ACCESS_READ);
    struct image image;
    mmu_read(cpu, address, &image, AT(in_use), mmu_current_privilege(cpu));
    restore(cpu, insn, &image, XCR0_X87 | XCR0_SSE, XCR0_X87 | XCR0_SSE);
}

void fpu_xsave(struct cpu *cpu, const struct insn *insn)
{
    uint64_t components = begin_xsave(cpu);
    enum privilege privilege = mmu_current_privilege(cpu);
    gva_t address = locate(cpu, insn, xsave_size(components), XSAVE_ALIGNMENT, ACCESS_WRITE);
    mmu_probe(cpu, address, xsave_size(components), ACCESS_WRITE, privilege);

    uint64_t in_use;
    mmu_read(cpu, address + AT(in_use), &in_use, sizeof(in_use), privilege);
    in_use &= ~components;
    in_use |= components & components_in_use(&cpu->fpu, vector_count(insn));
    save(cpu, insn, address, components);
    mmu_write(cpu, address + AT(in_use), &in_use, sizeof(in_use), privilege);
}

void fpu_xrstor(struct cpu *cpu, const struct insn *insn)
{
    uint64_t components = begin_xsave(cpu);
    gva_t address = locate(cpu, insn, xsave_size(components), XSAVE_ALIGNMENT, ACCESS_READ);
    struct image image;
    mmu_read(cpu, address, &image, xsave_size(components), mmu_current_privilege(cpu));
    if ((image.in_use & ~cpu->xcr0) || image.must_be_zero[0] || image.must_be_zero[1]) {
        cpu_raise(cpu, VECTOR_GP, 0);
    }
    restore(cpu, insn, &image, components, image.in_use);
}

void fpu_describe(const struct fpu *fpu, struct guest_fpu *registers)
{
    *registers = (struct guest_fpu){
        .x87_last_rip = fpu->x87_last_rip,
        .mxcsr = fpu->mxcsr,
        .x87_control = fpu->x87.control,
        .x87_status = fpu->x87.status,
        .x87_tags = x87_full_tags(&fpu->x87),
    };
    memcpy(registers->st, fpu->x87.stack, sizeof(registers->st));
    memcpy(registers->ymm, fpu->ymm, sizeof(registers->ymm));
}

void cpu_decode_xsave(const uint8_t bytes[CPU_XSAVE_SIZE], struct guest_fpu *registers)
{
    _Static_assert(sizeof(struct image) == CPU_XSAVE_SIZE, "the size that callers know");
    struct image image;
    memcpy(&image, bytes, sizeof(image));
    struct fpu fpu = {.mxcsr = image.mxcsr};
    restore_x87(&fpu, true, image.in_use & XCR0_X87 ? &image : &initial);
    const struct image *low = image.in_use & XCR0_SSE ? &image : &initial;
    const struct image *high = image.in_use & XCR0_AVX ? &image : &initial;
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        memcpy(fpu.ymm[i].u8, low->xmm[i], XMM_SIZE);
        memcpy(fpu.ymm[i].u8 + XMM_SIZE, high->ymm_high[i], XMM_SIZE);
    }
    fpu_describe(&fpu, registers);
}
