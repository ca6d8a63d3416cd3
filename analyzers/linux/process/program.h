/*
 * The program that a process runs, and its libraries. The process must have its memory.
 * Paths are new strings that the caller frees, and program_find_file() takes them.
 */
#pragma once

#include "analyzers/linux/process/process.h"
#include "base/buffer.h"

/* One entry of the dynamic linker's list. */
struct library {
    char *path;
    gva_t link_map;
    gva_t bias;
    gva_t dynamic;
    bool is_vdso;
};

bool program_is_32bit(const struct system *system, const struct process *process);

/* May return NULL. */
char *program_path(const struct system *system, const struct process *process);

/* Appends the vDSO as the process has it, which is a whole ELF file. */
bool program_read_vdso(const struct system *system, const struct process *process,
                       struct buffer *image);

/* Appends what /proc/PID/auxv holds. */
void program_read_auxv(const struct system *system, const struct process *process,
                       struct buffer *auxv);

/*
 * Returns the libraries that the dynamic linker has listed so far. Each has the path that it was
 * loaded by if that still leads to it, or else the path of its mapping.
 */
struct library *program_libraries(const struct system *system, const struct process *process,
                                  size_t *count);
void program_free_libraries(struct library *libraries, size_t count);

/*
 * As content_find_path(), but what the process has mapped comes first. So a program or library is
 * found even if it has been deleted or replaced, or was never in a directory.
 */
struct error *program_find_file(const struct system *system, const struct process *process,
                                const char *path, struct content_file *file,
                                bool *exists) MUST_CHECK;
