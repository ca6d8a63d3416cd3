#include "forms.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#define PREFIX_OPERAND_SIZE 0x66
#define PREFIX_ADDRESS_SIZE 0x67
#define PREFIX_LOCK 0xf0
#define PREFIX_REPNE 0xf2
#define PREFIX_REP 0xf3
#define PREFIX_REX 0x40
#define PREFIX_VEX2 0xc5
#define PREFIX_VEX3 0xc4
#define ESCAPE 0x0f
#define OPCODE_PREFETCHW 0x0d
#define OPCODE_JRCXZ 0xe3
#define MAP_COUNT 4
#define MODRM_REGISTER 0xc0
#define MODRM_REG_FIELD 0x38
#define MODRM_RM_FIELD 0x07
#define MODRM_SIB 0x04
/* Index 7 and base 0: a gather needs an index that differs from its other registers. */
#define SAMPLE_SIB 0x38
#define MAX_EXTRA_PREFIXES 4

/* What varies between instances of a form. */
struct fields {
    uint8_t prefixes[MAX_EXTRA_PREFIXES];
    size_t prefix_count;
    uint8_t extensions; /* R, X and B */
    bool prefers_long_form;
    uint8_t vvvv;
    uint8_t tail[X86_MAX_INSTRUCTION_SIZE]; /* from ModRM on */
};

const char *forms_exclusion(ZydisMnemonic mnemonic)
{
    static const struct {
        const char *names;
        const char *reason;
    } rules[] = {
        {"clac stac cli sti clts hlt in ins[bwd] out outs[bwd] invd wbinvd invlpg lgdt lidt lldt "
         "ltr lmsw rdmsr wrmsr rdpmc swapgs xsetbv sysret sysexit",
         "privileged"},
        {"rdtsc rdtscp rdrand rdseed rdpid", "nondeterministic"},
        {"cpuid xgetbv smsw sgdt sidt sldt str", "describes the machine"},
        {"syscall sysenter int int1 int3", "enters the host's kernel"},
        {"lar lsl verr verw l[defgs]s iret*", "reads descriptor tables"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
        if (mnemonic_is(mnemonic, rules[i].names)) {
            return rules[i].reason;
        }
    }
    return NULL;
}

/* Such a prefix makes no new form. Instances get one at random. */
static bool has_idle_repeat_prefix(const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->info.raw.prefix_count; i++) {
        uint8_t value = instruction->info.raw.prefixes[i].value;
        if ((value == PREFIX_REP || value == PREFIX_REPNE) && !instruction_repeats(instruction) &&
            instruction->info.raw.prefixes[i].type != ZYDIS_PREFIX_TYPE_MANDATORY) {
            return true;
        }
    }
    return false;
}

static bool vendors_differ(const struct instruction *instruction)
{
    const ZydisDecodedInstruction *info = &instruction->info;
    switch (info->mnemonic) {
    case ZYDIS_MNEMONIC_PAUSE:
        return info->raw.rex.B;
    case ZYDIS_MNEMONIC_NOP:
        return info->opcode == OPCODE_PREFETCHW && info->raw.modrm.mod == MODRM_REGISTER >> 6;
    case ZYDIS_MNEMONIC_LOOPE:
    case ZYDIS_MNEMONIC_LOOPNE:
        return has_idle_repeat_prefix(instruction) ||
               (info->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE);
    case ZYDIS_MNEMONIC_VPEXTRD:
    case ZYDIS_MNEMONIC_VPINSRD:
        return info->raw.vex.W;
    default:
        return instruction_is_branch(instruction) &&
               (info->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE);
    }
}

/* Adds the reasons that depend on operands. */
static const char *exclusion(const struct instruction *instruction)
{
    const ZydisDecodedInstruction *info = &instruction->info;
    const ZydisDecodedOperand *first = &instruction->operands[0];
    if (instruction_uses(instruction, ZYDIS_REGCLASS_CONTROL) ||
        instruction_uses(instruction, ZYDIS_REGCLASS_DEBUG)) {
        return "privileged";
    }
    if (info->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
        (instruction_is(instruction, "mov pop") && first->type == ZYDIS_OPERAND_TYPE_REGISTER &&
         ZydisRegisterGetClass(first->reg.value) == ZYDIS_REGCLASS_SEGMENT)) {
        return "reads descriptor tables";
    }
    if (vendors_differ(instruction)) {
        return "the model is Intel's, and AMD decodes it otherwise";
    }
    return forms_exclusion(info->mnemonic);
}

static size_t encode_vex(const struct opcode_form *form, const struct fields *fields, uint8_t *out)
{
    unsigned prefix = form->repeat_prefix == PREFIX_REP ? 2 : form->repeat_prefix ? 3 : 0;
    uint8_t last = (~fields->vvvv & 0xf) << 3 | form->is_256bit << 2 | prefix;
    last |= form->has_size_prefix;
    uint8_t inverted = (~fields->extensions & 7) << 5;
    if (form->map == 1 && !form->is_wide && fields->extensions % 4 == 0 &&
        !fields->prefers_long_form) {
        out[0] = PREFIX_VEX2;
        out[1] = (inverted & 0x80) | last;
        return 2;
    }
    out[0] = PREFIX_VEX3;
    out[1] = inverted | form->map;
    out[2] = form->is_wide << 7 | last;
    return 3;
}

static size_t encode_legacy(const struct opcode_form *form, const struct fields *fields,
                            bool in_64bit_mode, uint8_t *out)
{
    size_t size = 0;
    if (form->has_address_prefix) {
        out[size++] = PREFIX_ADDRESS_SIZE;
    }
    if (form->has_size_prefix) {
        out[size++] = PREFIX_OPERAND_SIZE;
    }
    if (form->repeat_prefix) {
        out[size++] = form->repeat_prefix;
    }
    if (in_64bit_mode && (form->is_wide || fields->extensions || fields->prefers_long_form)) {
        out[size++] = PREFIX_REX | form->is_wide << 3 | fields->extensions;
    }
    if (form->map > 0) {
        out[size++] = ESCAPE;
    }
    if (form->map > 1) {
        out[size++] = form->map == 2 ? 0x38 : 0x3a;
    }
    return size;
}

/* False unless the result is allowed, and has its opcode where the form put it. */
static bool encode(const struct forms *forms, const struct opcode_form *form,
                   const struct fields *fields, struct instruction *instruction)
{
    uint8_t *bytes = instruction->bytes;
    size_t size = fields->prefix_count;
    memcpy(bytes, fields->prefixes, size);
    size += form->is_vex ? encode_vex(form, fields, bytes + size)
                         : encode_legacy(form, fields, forms->in_64bit_mode, bytes + size);
    bytes[size++] = form->opcode;
    memcpy(bytes + size, fields->tail, X86_MAX_INSTRUCTION_SIZE - size);

    struct insn insn;
    if (decoder_decode(&forms->decoder, forms->in_64bit_mode, bytes, X86_MAX_INSTRUCTION_SIZE,
                       &insn) != DECODE_OK ||
        !instruction_decode(instruction, forms->in_64bit_mode)) {
        return false;
    }
    const ZydisDecodedInstruction *info = &instruction->info;
    bool has_modrm = info->attributes & ZYDIS_ATTRIB_HAS_MODRM;
    return info->opcode == form->opcode && info->opcode_map == form->map &&
           (info->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX) == form->is_vex &&
           (!has_modrm || info->raw.modrm.offset == size);
}

static bool is_listed(const struct forms *forms, size_t first, const struct opcode_form *form)
{
    for (size_t i = first; i < forms->count; i++) {
        const struct opcode_form *other = &forms->items[i];
        if (other->mnemonic == form->mnemonic &&
            (other->modrm >= MODRM_REGISTER) == (form->modrm >= MODRM_REGISTER)) {
            return true;
        }
    }
    return false;
}

static void sweep_modrm(struct forms *forms, struct opcode_form form)
{
    size_t first = forms->count;
    bool has_excluded = false;
    for (unsigned modrm = 0; modrm <= UINT8_MAX; modrm++) {
        if (modrm < MODRM_REGISTER && (modrm & ~MODRM_REG_FIELD) != MODRM_SIB) {
            continue;
        }
        struct instruction instruction;
        if (!encode(forms, &form, &(struct fields){.tail = {modrm, SAMPLE_SIB}}, &instruction)) {
            continue;
        }
        form.modrm = modrm;
        form.mnemonic = instruction.info.mnemonic;
        if (has_idle_repeat_prefix(&instruction) || is_listed(forms, first, &form)) {
            continue;
        }
        if (exclusion(&instruction)) {
            has_excluded = true;
            continue;
        }
        forms->items = alloc_grow(forms->items, &forms->capacity, forms->count + 1, sizeof(form));
        forms->items[forms->count++] = form;
        if (!(instruction.info.attributes & ZYDIS_ATTRIB_HAS_MODRM)) {
            break;
        }
    }
    forms->excluded += has_excluded;
}

static bool is_encodable(const struct opcode_form *form, bool in_64bit_mode)
{
    if (form->is_vex) {
        return form->map != 0 && !(form->has_size_prefix && form->repeat_prefix);
    }
    return !form->is_256bit && (in_64bit_mode || !form->is_wide);
}

void forms_find(struct forms *forms, struct cpu_model model, bool in_64bit_mode)
{
    static const uint8_t repeat_prefixes[] = {0, PREFIX_REP, PREFIX_REPNE};
    *forms = (struct forms){.in_64bit_mode = in_64bit_mode};
    decoder_init(&forms->decoder, model);
    for (unsigned code = 0; code < MAP_COUNT << 8; code++) {
        for (unsigned choice = 0; choice < ARRAY_SIZE(repeat_prefixes) << 4; choice++) {
            struct opcode_form form = {
                .is_vex = choice & 1,
                .is_wide = choice & 2,
                .is_256bit = choice & 4,
                .has_size_prefix = choice & 8,
                .repeat_prefix = repeat_prefixes[choice >> 4],
                .map = code >> 8,
                .opcode = code,
            };
            if (is_encodable(&form, in_64bit_mode)) {
                sweep_modrm(forms, form);
            }
        }
    }
    /* The one opcode whose mnemonic depends on the address size. */
    sweep_modrm(forms, (struct opcode_form){.has_address_prefix = true, .opcode = OPCODE_JRCXZ});
}

void forms_release(struct forms *forms)
{
    free(forms->items);
}

static void draw_prefixes(struct random *random, struct fields *fields)
{
    static const uint8_t segments[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x64, 0x65};
    static const uint8_t oddities[] = {PREFIX_REP, PREFIX_REPNE, PREFIX_OPERAND_SIZE};
    if (random_percent(random, 3)) {
        fields->prefixes[fields->prefix_count++] = RANDOM_CHOICE(random, oddities);
    }
    if (random_percent(random, 15)) {
        fields->prefixes[fields->prefix_count++] = RANDOM_CHOICE(random, segments);
    }
    if (random_percent(random, 10)) {
        fields->prefixes[fields->prefix_count++] = PREFIX_ADDRESS_SIZE;
    }
    if (random_percent(random, 10)) {
        fields->prefixes[fields->prefix_count++] = PREFIX_LOCK;
    }
}

static uint8_t draw_modrm(struct random *random, uint8_t sample)
{
    uint8_t modrm = random_bits(random) & ~MODRM_REGISTER;
    /* Either field may be part of the opcode. */
    if (random_percent(random, 10)) {
        modrm = (modrm & ~MODRM_REG_FIELD) | (sample & MODRM_REG_FIELD);
    }
    if (random_percent(random, 20)) {
        modrm = (modrm & ~MODRM_RM_FIELD) | (sample & MODRM_RM_FIELD);
    }
    return modrm | (sample >= MODRM_REGISTER ? MODRM_REGISTER : random_below(random, 3) << 6);
}

static struct fields draw_fields(const struct forms *forms, const struct opcode_form *form,
                                 struct random *random)
{
    struct fields fields = {.prefers_long_form = random_percent(random, 20)};
    draw_prefixes(random, &fields);
    if (forms->in_64bit_mode && random_percent(random, 60)) {
        fields.extensions = random_below(random, 8);
    } else if (form->is_vex) {
        fields.extensions = random_below(random, 2); /* 32-bit mode ignores B */
    }
    fields.vvvv = random_percent(random, 90) ? random_below(random, 16) : 0;
    random_fill(random, fields.tail, sizeof(fields.tail));
    fields.tail[0] = draw_modrm(random, form->modrm);
    fields.tail[1] = random_bits(random);
    return fields;
}

/* Overwrites an immediate that came from ModRM's bytes, or from any others, with a likelier one. */
static void draw_immediate(struct random *random, struct instruction *instruction)
{
    const struct ZydisDecodedInstructionRawImm_ *immediate = &instruction->info.raw.imm[0];
    uint64_t value = random_integer(random);
    memcpy(instruction->bytes + immediate->offset, &value, immediate->size / 8);
}

void forms_instantiate(const struct forms *forms, const struct opcode_form *form,
                       struct random *random, struct instruction *instruction)
{
    for (;;) {
        struct fields fields = draw_fields(forms, form, random);
        if (encode(forms, form, &fields, instruction) &&
            instruction->info.mnemonic == form->mnemonic && !exclusion(instruction)) {
            draw_immediate(random, instruction);
            if (instruction_decode(instruction, forms->in_64bit_mode)) {
                return;
            }
        }
    }
}
