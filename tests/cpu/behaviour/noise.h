/* Random machine code, for comparing the ways of running a program with each other. */
#pragma once

#include "base/util.h"

/*
 * Fills `code` with valid instructions that mostly do not fault, given that rbx, rbp and rsp point
 * to memory. The same `seed` gives the same code.
 */
void noise_generate(uint8_t *code, size_t size, uint64_t seed, bool in_64bit_mode);
