/* Seeded random values, biased towards the corners of each format. The same on every host. */
#pragma once

#include "arena.h"

struct random {
    uint64_t state;
};

/* A generator that depends only on the run's seed and the case's number. */
struct random random_for_case(uint64_t seed, uint64_t number);

uint64_t random_bits(struct random *random);
uint64_t random_below(struct random *random, uint64_t limit);
bool random_percent(struct random *random, unsigned percent);
uint64_t random_integer(struct random *random);

#define RANDOM_CHOICE(random, array) ((array)[random_below(random, ARRAY_SIZE(array))])

/* Integers, floating-point numbers of one format, or a repeated value. */
void random_fill(struct random *random, uint8_t *bytes, size_t size);

void random_snapshot(struct random *random, bool in_64bit_mode, struct snapshot *state);
