/*
 * Turns ORC, the kernel's own unwind tables, into DWARF's .debug_frame. Without it a debugger has
 * to guess, since the kernel keeps no frame pointer. A backtrace ends where the kernel was entered.
 */
#pragma once

#include "analyzers/linux/kernel.h"
#include "base/buffer.h"

/* Two arrays in the guest, sorted by address. */
struct orc_table {
    gva_t addresses; /* 32 bits each, relative to their own place */
    gva_t entries;
    size_t count;
};

/* Starts out zeroed. The caller frees `debug_frame`. */
struct orc_converter {
    struct buffer debug_frame;
    size_t converted;
    bool knows_format;
    unsigned call_type;
};

/* The kernel's own table comes first. One that is unreadable or in an unknown form adds nothing. */
void orc_convert(struct orc_converter *converter, const struct kernel *kernel,
                 struct orc_table table);
