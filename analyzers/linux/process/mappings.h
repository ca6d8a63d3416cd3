/* The areas of a process's address space. `mm` is its mm_struct. */
#pragma once

#include "analyzers/linux/process/system.h"
#include "base/buffer.h"

/* The kernel's own bits. */
enum {
    MAPPING_READ = 1,
    MAPPING_WRITE = 2,
    MAPPING_EXECUTE = 4,
    MAPPING_SHARED = 0x80,
};

struct mapping {
    gva_t start;
    gva_t end;
    uint64_t flags;
    bool is_anonymous; /* starts out as zeros */
    gva_t file;        /* the struct file, or 0 */
    uint64_t offset;   /* in the file */
    gva_t vma;
};

/* Returns a new array, by address. */
struct mapping *mappings_list(const struct system *system, gva_t mm, size_t *count);

bool mappings_find(const struct system *system, gva_t mm, gva_t address, struct mapping *mapping);

/* Appends the lines of /proc/PID/maps, with single spaces, and with paths escaped. */
void mappings_format(const struct system *system, gva_t mm, struct buffer *text);
