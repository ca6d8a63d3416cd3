/*
 * Lays out an ELF file that has symbols and no code. libelf can write only to a descriptor, and a
 * replay's sandbox lets it open none.
 */
#pragma once

#include "base/buffer.h"
#include "base/guest.h"

struct elf_symbol {
    char *name;
    gva_t address;
    uint64_t size;
    bool is_function;
    bool is_global;
};

/* Fills the empty `file`, and sorts `symbols`. Those below `base` are absolute. */
void elf_write_symbols(gva_t base, struct elf_symbol *symbols, size_t count,
                       const struct buffer *debug_frame, struct buffer *file);
