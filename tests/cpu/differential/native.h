/* Runs a program on the host's own processor, and catches the signal that ends it. */
#pragma once

#include "arena.h"

struct native;

/* Why this host cannot run programs of that mode, or NULL. */
const char *native_obstacle(bool in_64bit_mode);

/* One at a time: it maps the arena and takes over the signals of faults. */
struct native *native_create(void);
void native_destroy(struct native *native);

/* Runs from `*outcome`'s state, with `code` at its rip and int3 everywhere else. */
void native_run(struct native *native, const uint8_t *code, size_t size, struct outcome *outcome);

/* Whether an access near `address` could touch this process's own memory. */
bool native_is_exposed(gva_t address);
