/*
 * Every instruction form that the decoder allows, found by sweeping the opcode space, so that
 * whatever joins the allow-list is tested without being named here.
 */
#pragma once

#include "instruction.h"
#include "machine/cpu/insn.h"
#include "random.h"

/* The parts of an encoding that select an operation. The rest is drawn for each instance. */
struct opcode_form {
    ZydisMnemonic mnemonic;
    bool is_vex;
    bool is_wide;
    bool is_256bit;
    bool has_size_prefix;
    bool has_address_prefix;
    uint8_t repeat_prefix; /* 0, 0xf2 or 0xf3 */
    uint8_t map;
    uint8_t opcode;
    uint8_t modrm; /* one that works */
};

struct forms {
    struct decoder decoder;
    bool in_64bit_mode;
    struct opcode_form *items;
    size_t count;
    size_t capacity;
    size_t excluded; /* allowed, but not comparable with the host */
};

/* Why the host cannot be the judge of a mnemonic, or NULL. tests/cpu/behaviour/ has those. */
const char *forms_exclusion(ZydisMnemonic mnemonic);

void forms_find(struct forms *forms, struct cpu_model model, bool in_64bit_mode);
void forms_release(struct forms *forms);

/* Draws registers, addressing, immediates and further prefixes. */
void forms_instantiate(const struct forms *forms, const struct opcode_form *form,
                       struct random *random, struct instruction *instruction);
