/*
 * Makes a random instruction meaningful. Left alone, nearly every address would fault and nearly
 * every division overflow.
 */
#pragma once

#include "instruction.h"
#include "random.h"

struct aim {
    struct random *random;
    struct instruction *instruction; /* its displacement and branch target may change */
    struct snapshot *state;
    unsigned fault_percent; /* of addresses that are meant to fault */
    /* In the middle of a program: memory is fixed, and good addresses are left as they are. */
    bool is_running;
};

/* Changes general registers and, unless `is_running`, anything else in the state. */
void aim_instruction(const struct aim *aim);

/* Sets a relative branch's target. False if that is out of its reach. */
bool aim_branch(struct instruction *instruction, const struct snapshot *state, gva_t target);
