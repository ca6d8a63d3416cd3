/*
 * Writes random 64-bit programs that never end: blocks of random instructions, joined by loops,
 * calls, returns and jumps of every kind. Nothing predicts what they compute, or where they fault.
 */
#pragma once

#include "forms.h"
#include "rig.h"

#define PLOT_STACK (ARENA_DATA + ARENA_WRITABLE_SIZE - 256)

struct plot;

/* Borrows `forms`. */
struct plot *plot_create(const struct forms *forms);
void plot_destroy(struct plot *plot);

void plot_write(struct plot *plot, struct random *random, struct program *program);

/* A place to start the program that was written last, with the stack at PLOT_STACK. */
gva_t plot_choose_entry(const struct plot *plot, struct random *random);
