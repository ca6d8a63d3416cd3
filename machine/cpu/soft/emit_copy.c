#include "machine/cpu/soft/emit_copy.h"

#include "machine/cpu/soft/emit_flags.h"
#include "machine/cpu/soft/emit_memory.h"

#include <assert.h>

#define HIGH_BYTE_BIAS 4
#define IS4_SHIFT 4

/* A guest register that one instruction cannot use where it lives. */
struct stand_in {
    enum gpr guest;
    unsigned host;
    bool is_written;
};

/* The host registers of one instruction. */
struct binding {
    const struct insn *insn;
    bool has_high_byte; /* so no REX prefix, and no register from r8 up */
    bool swaps_rax;     /* the guest's rax is in the host's, and the flags wait in its home */
    uint16_t taken;     /* host registers that cannot serve as scratch */
    struct stand_in stand_ins[INSN_MAX_OPERANDS];
    unsigned stand_in_count;
    unsigned borrowed[2];
    unsigned borrowed_count;
};

static bool is_general(const struct operand *operand)
{
    return operand->kind == OPERAND_GPR || operand->kind == OPERAND_HIGH_BYTE;
}

static struct binding survey(const struct insn *insn)
{
    struct binding binding = {.insn = insn, .swaps_rax = insn->hidden_registers & BIT(RAX)};
    bool names_rax = false;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand->kind == OPERAND_MEMORY) {
            binding.taken |= BIT(HOST_ADDRESS);
        } else if (is_general(operand)) {
            unsigned host = host_register_of(operand->reg);
            binding.taken |= host == NO_REGISTER ? 0 : BIT(host);
            binding.has_high_byte |= operand->kind == OPERAND_HIGH_BYTE;
            binding.swaps_rax |= operand->reg == RAX && operand->field == FIELD_NONE;
            names_rax |= operand->reg == RAX;
        }
    }
    binding.swaps_rax |= binding.has_high_byte && names_rax;
    binding.taken |= binding.has_high_byte ? BIT(HOST_TEMP) : 0;
    return binding;
}

static struct rm borrowed_slot(unsigned index)
{
    return rm_memory(HOST_FRAME, FRAME_OFFSET(borrowed) + (int32_t)(index * sizeof(uint64_t)));
}

static unsigned take_scratch(struct translation *t, struct binding *binding)
{
    /* No copied instruction uses the last three implicitly. */
    static const uint8_t candidates[] = {HOST_TEMP, HOST_ADDRESS, RSI, RDI, R12};
    size_t index = 0;
    while (binding->taken & BIT(candidates[index])) {
        index++;
        assert(index < ARRAY_SIZE(candidates));
    }
    unsigned host = candidates[index];
    binding->taken |= BIT(host);
    if (host != HOST_TEMP && host != HOST_ADDRESS) {
        assert(binding->borrowed_count < ARRAY_SIZE(binding->borrowed));
        asm_store(t->hot, 8, borrowed_slot(binding->borrowed_count), host);
        binding->borrowed[binding->borrowed_count++] = host;
    }
    return host;
}

/* Whether the old value matters to any operand that names `guest`. */
static bool needs_old_value(const struct insn *insn, enum gpr guest)
{
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand->kind == OPERAND_GPR && operand->reg == guest &&
            ((operand->access & ACCESS_READ) || operand->size < 4)) {
            return true;
        }
    }
    return false;
}

static unsigned bind_stand_in(struct translation *t, struct binding *binding,
                              const struct operand *operand)
{
    struct stand_in *stand_in = binding->stand_ins;
    while (stand_in < binding->stand_ins + binding->stand_in_count &&
           stand_in->guest != operand->reg) {
        stand_in++;
    }
    if (stand_in == binding->stand_ins + binding->stand_in_count) {
        *stand_in = (struct stand_in){.guest = operand->reg, .host = take_scratch(t, binding)};
        binding->stand_in_count++;
        if (needs_old_value(binding->insn, operand->reg)) {
            asm_load(t->hot, 8, stand_in->host, register_home(operand->reg));
        }
    }
    stand_in->is_written |= operand->access & ACCESS_WRITE;
    return stand_in->host;
}

static unsigned bind_register(struct translation *t, struct binding *binding,
                              const struct operand *operand)
{
    if (operand->kind != OPERAND_GPR) {
        return operand->reg + (operand->kind == OPERAND_HIGH_BYTE ? HIGH_BYTE_BIAS : 0);
    }
    if (operand->reg == RAX && binding->swaps_rax) {
        return RAX;
    }
    unsigned host = host_register_of(operand->reg);
    if (host == NO_REGISTER || (binding->has_high_byte && host >= R8)) {
        return bind_stand_in(t, binding, operand);
    }
    return host;
}

/*
 * Whether an r/m operand that lives in the frame can be used there. A narrow write cannot: 4 bytes
 * must clear the rest, and fewer would stall the next load.
 */
static bool works_in_frame(const struct binding *binding, const struct operand *operand)
{
    const struct insn *insn = binding->insn;
    bool has_like_memory_form =
        (insn->form == FORM_COPY || insn->form == FORM_MOVE || insn->form == FORM_SHIFT) &&
        insn->mnemonic != ZYDIS_MNEMONIC_XADD;
    return operand->kind == OPERAND_GPR && host_register_of(operand->reg) == NO_REGISTER &&
           has_like_memory_form && (operand->size == 8 || !(operand->access & ACCESS_WRITE));
}

static void release(struct translation *t, const struct binding *binding)
{
    for (unsigned i = 0; i < binding->stand_in_count; i++) {
        const struct stand_in *stand_in = &binding->stand_ins[i];
        if (stand_in->is_written) {
            asm_store(t->hot, 8, register_home(stand_in->guest), stand_in->host);
        }
    }
    for (unsigned i = 0; i < binding->borrowed_count; i++) {
        asm_load(t->hot, 8, binding->borrowed[i], borrowed_slot(i));
    }
    if (binding->swaps_rax) {
        asm_exchange(t->hot, RAX, host_register_of(RAX));
    }
}

void emit_host_insn(struct translation *t, const struct insn *insn, struct rm memory)
{
    struct binding binding = survey(insn);
    if (binding.swaps_rax) {
        asm_exchange(t->hot, RAX, host_register_of(RAX));
    }

    /* Fields that hold no operand extend the opcode, and are kept. */
    struct encoding encoding = insn->encoding;
    unsigned reg = (encoding.modrm >> 3) & 7;
    struct rm rm = rm_register(encoding.modrm & 7);
    uint64_t immediate = insn->immediate[0];
    bool needs_rex = false;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const struct operand *operand = &insn->operands[i];
        if (operand->kind == OPERAND_MEMORY) {
            rm = memory;
        } else if (operand->field == FIELD_RM && works_in_frame(&binding, operand)) {
            rm = frame_register(operand->reg);
        } else if (operand->field != FIELD_NONE) {
            unsigned host = bind_register(t, &binding, operand);
            needs_rex |= operand->kind == OPERAND_GPR && operand->size == 1 && host >= RSP;
            if (operand->field == FIELD_REG) {
                reg = host;
            } else if (operand->field == FIELD_VVVV) {
                encoding.vvvv = host;
            } else if (operand->field == FIELD_IS4) {
                immediate = host << IS4_SHIFT;
                encoding.immediate_size = 1;
            } else {
                rm = rm_register(host);
                encoding.opcode &= operand->field == FIELD_OPCODE ? ~7 : ~0;
            }
        }
    }
    asm_encode(t->hot, &encoding, reg, rm, needs_rex);
    asm_immediate(t->hot, immediate, encoding.immediate_size);
    release(t, &binding);
}

static void emit_unit_check(struct translation *t, unsigned units)
{
    if (!(units & ~t->ready_units)) {
        return;
    }
    uint32_t record;
    struct unit_site *site = translation_new_site(t, sizeof(*site), &record);
    site->units = units;
    flags_release_host(t);
    asm_test_byte(t->hot, FRAME(unready_units), units);
    asm_jump(t->hot, IF_NOT_EQUAL, t->cold->at);
    emit_thunk_call(t->cold, t->engine->thunks.load_units, record);
    asm_jump(t->cold, ALWAYS, t->hot->at);
    t->ready_units |= units;
}

void emit_copy(struct translation *t)
{
    const struct insn *insn = t->insn;
    emit_unit_check(t, insn->units);
    struct rm memory = insn_memory_operand(insn) ? emit_operand_access(t) : (struct rm){0};
    flags_before_insn(t);
    emit_host_insn(t, insn, memory);
    flags_after_insn(t);
    if (insn->units == UNIT_X87) {
        emit_code_address(t, HOST_TEMP, t->rip);
        asm_store(t->hot, 8, FRAME(cpu.fpu.x87_last_rip), HOST_TEMP);
    }
}
