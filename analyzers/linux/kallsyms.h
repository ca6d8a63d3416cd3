/* The kernel's own symbol table, recovered from an untrusted copy of its image in memory. */
#pragma once

#include "base/error.h"
#include "base/guest.h"

struct kallsyms;

struct kallsyms_symbol {
    gva_t address;
    const char *name; /* may be empty */
    char type;        /* as nm prints it */
};

/*
 * Finds the tables in `image`, which starts at an 8-byte boundary of the kernel and is not kept.
 * Their order and their encoding of addresses vary, so the caller names one symbol whose address
 * it knows, and the reading that reproduces it wins.
 */
struct error *kallsyms_parse(const uint8_t *image, size_t size, const char *known_name,
                             gva_t known_address, struct kallsyms **symbols) MUST_CHECK;
void kallsyms_free(struct kallsyms *symbols);

/* Where several symbols share the name, a global one comes before those local to a file. */
bool kallsyms_find(const struct kallsyms *symbols, const char *name, gva_t *address);

/* Every symbol, in the table's order, which an honest kernel keeps by address. */
const struct kallsyms_symbol *kallsyms_all(const struct kallsyms *symbols, size_t *count);
