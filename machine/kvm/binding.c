#include "machine/kvm/binding.h"

#include <assert.h>

/* What an instruction does to a general register. A narrow write keeps the other bytes. */
static enum access access_to(const struct insn *insn, enum gpr reg)
{
    enum access access = insn->hidden_registers & BIT(reg) ? ACCESS_READ | ACCESS_WRITE : 0;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand_is_general(operand) && operand->reg == reg) {
            bool keeps_some = operand->size < 4 || insn->form == FORM_BIT_SCAN;
            access |= operand->access | (keeps_some ? ACCESS_READ : 0);
        } else if (operand->kind == OPERAND_MEMORY &&
                   (insn->memory.base == reg || insn->memory.index == reg)) {
            access |= ACCESS_READ;
        }
    }
    return access;
}

/* Whether it uses rcx in a way that cannot be renamed: implicitly, or where REX is not allowed. */
static bool needs_true_rcx(const struct insn *insn)
{
    bool has_high_byte = false;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        has_high_byte |= insn->operands[i].kind == OPERAND_HIGH_BYTE;
    }
    return insn_shifts_by_cl(insn) || (insn->hidden_registers & BIT(RCX)) ||
           (has_high_byte && access_to(insn, RCX));
}

/* False if the address depends on a register. */
static bool find_fixed_address(const struct insn *insn, gva_t next_rip, uint64_t *address)
{
    const struct memory_operand *memory = &insn->memory;
    bool is_relative = memory->base == BASE_RIP;
    *address =
        ((is_relative ? next_rip : 0) + memory->displacement) & size_mask(insn->address_size);
    return insn_memory_operand(insn) && memory->index == NO_REGISTER &&
           (is_relative || memory->base == NO_REGISTER);
}

unsigned binding_demand(const struct insn *insn, gva_t next_rip)
{
    uint64_t address;
    bool is_far = find_fixed_address(insn, next_rip, &address) && !fits_int32((int64_t)address);
    return is_far + needs_true_rcx(insn) + (access_to(insn, R11) != 0);
}

static unsigned take_register(struct writer *w, struct binding *binding)
{
    if (!binding->takes_scratch) {
        binding->takes_scratch = true;
        return writer_scratch(w);
    }
    /* These need no REX prefix, and no instruction that gets here uses them all. */
    static const uint8_t candidates[] = {RSI, RDI, RBP, RBX};
    const uint8_t *loan = candidates;
    while (access_to(binding->insn, *loan)) {
        loan++;
    }
    assert(binding->loan == NO_REGISTER);
    asm_store(w->code, 8, KVM_FRAME(w, lent), *loan);
    binding->loan = *loan;
    w->site->loan = *loan;
    return *loan;
}

unsigned binding_host(const struct binding *binding, enum gpr guest)
{
    if (guest == RCX) {
        return binding->rcx;
    }
    return guest == R11 ? binding->r11 : guest;
}

static void bind_r11(struct writer *w, struct binding *binding)
{
    enum access access = access_to(binding->insn, R11);
    if (!access) {
        return;
    }
    bool is_loaded = w->scratch_has_r11 && !binding->takes_scratch;
    binding->r11 = take_register(w, binding);
    if ((access & ACCESS_READ) && !is_loaded) {
        asm_load(w->code, 8, binding->r11, KVM_FRAME(w, r11));
    }
    w->scratch_has_r11 = binding->r11 == SCRATCH;
}

static void bind_memory(struct writer *w, struct binding *binding)
{
    const struct memory_operand *memory = &binding->insn->memory;
    /* Even a fixed address needs its size: bt adds to it, and the sum wraps. */
    binding->has_short_address = binding->insn->address_size == 4;
    uint64_t address;
    if (!find_fixed_address(binding->insn, node_next_rip(w->node), &address)) {
        binding->memory =
            rm_indexed(binding_host(binding, memory->base), binding_host(binding, memory->index),
                       memory->scale, (int32_t)memory->displacement);
    } else if (fits_int32((int64_t)address)) {
        binding->memory = rm_memory(NO_REGISTER, (int32_t)address);
    } else {
        binding->memory = rm_memory(take_register(w, binding), 0);
        asm_load_constant(w->code, binding->memory.base, address);
    }
}

struct binding binding_begin(struct writer *w, bool needs_temp)
{
    struct binding binding = {.insn = &w->node->insn, .rcx = HOME_OF_RCX, .loan = NO_REGISTER};
    if (needs_true_rcx(binding.insn)) {
        binding.rcx = take_register(w, &binding);
        asm_load(w->code, 8, binding.rcx, rm_register(HOME_OF_RCX));
    }
    bind_r11(w, &binding);
    bind_memory(w, &binding);
    if (needs_temp) {
        binding.temp = take_register(w, &binding);
    }
    return binding;
}

void binding_end(struct writer *w, const struct binding *binding)
{
    if (binding->rcx != HOME_OF_RCX && (access_to(binding->insn, RCX) & ACCESS_WRITE)) {
        asm_load(w->code, 8, HOME_OF_RCX, rm_register(binding->rcx));
    }
    if (access_to(binding->insn, R11) & ACCESS_WRITE) {
        asm_store(w->code, 8, KVM_FRAME(w, r11), binding->r11);
    }
    if (binding->loan != NO_REGISTER) {
        asm_load(w->code, 8, binding->loan, KVM_FRAME(w, lent));
    }
}

struct rm binding_memory(struct writer *w, const struct binding *binding)
{
    if (binding->insn->memory.segment == SEG_FS && binding->insn->form != FORM_ADDRESS) {
        asm_prefix(w->code, PREFIX_FS);
    }
    if (binding->has_short_address) {
        asm_prefix(w->code, PREFIX_ADDRESS_SIZE);
    }
    return binding->memory;
}

struct rm binding_operand(struct writer *w, const struct binding *binding, unsigned index)
{
    const struct operand *operand = &binding->insn->operands[index];
    return operand->kind == OPERAND_MEMORY ? binding_memory(w, binding)
                                           : rm_register(binding_host(binding, operand->reg));
}

void binding_encode(struct writer *w, const struct binding *binding, const struct insn *insn,
                    struct rm memory)
{
    struct rm places[INSN_MAX_OPERANDS];
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        unsigned reg =
            operand->kind == OPERAND_GPR ? binding_host(binding, operand->reg) : operand->reg;
        places[i] = operand->kind == OPERAND_MEMORY ? memory : rm_register(reg);
    }
    asm_insn(w->code, insn, places);
}
