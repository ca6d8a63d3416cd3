/* The registers as gdb numbers them: the target description, and their values in that order. */
#pragma once

#include "base/buffer.h"
#include "base/guest.h"

struct register_file {
    struct guest_registers main;
    struct guest_other_registers other;
    uint64_t orig_rax; /* gdb treats a target as Linux only if it has this one */
    bool is_saved;     /* by the guest's kernel, for a thread: it has no control registers */
};

/* Appends target.xml. */
void registers_describe(struct buffer *xml, bool is_32bit);

size_t registers_count(bool is_32bit);

/* Appends one register in hexadecimal, or as unavailable. */
void registers_put(struct buffer *packet, const struct register_file *file, size_t number,
                   bool is_32bit);
