#include "analyzers/linux/process/program.h"

#include "analyzers/linux/process/mappings.h"
#include "analyzers/linux/process/user_memory.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <elf.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_AUXV_ENTRIES 64
#define MAX_PROGRAM_HEADERS 1024
#define MAX_DYNAMIC_ENTRIES 4096
#define MAX_LIBRARIES 4096
#define MAX_VDSO_SIZE MIB

/* The public parts of <link.h>'s structures, with the guest's pointers. */
struct guest_r_debug {
    uint64_t version;
    gva_t first_link_map;
};

struct guest_link_map {
    gva_t bias;
    gva_t name;
    gva_t dynamic;
    gva_t next;
    gva_t previous;
};

bool program_is_32bit(const struct system *system, const struct process *process)
{
    /* It is 0 for a moment during execve. */
    uint64_t size = system_get(system, process->mm, SYSTEM_MM_SIZE);
    return size != 0 && size <= 4 * GIB;
}

char *program_path(const struct system *system, const struct process *process)
{
    gva_t file = system_get(system, process->mm, SYSTEM_MM_EXECUTABLE);
    return file ? vfs_opened_path(system->kernel, file) : NULL;
}

bool program_read_vdso(const struct system *system, const struct process *process,
                       struct buffer *image)
{
    struct mapping vdso;
    gva_t start = system_get(system, process->mm, SYSTEM_MM_VDSO);
    if (!mappings_find(system, process->mm, start, &vdso)) {
        return false;
    }
    size_t size = min_u64(vdso.end - start, MAX_VDSO_SIZE);
    return user_memory_read(system, process->mm, start, buffer_extend(image, size), size);
}

static Elf64_auxv_t auxv_entry(const struct system *system, gva_t mm, size_t index)
{
    Elf64_auxv_t entry = {.a_type = AT_NULL};
    size_t offset = index * sizeof(entry);
    if (index < MAX_AUXV_ENTRIES && offset < system->layout[SYSTEM_MM_AUXV].size) {
        kernel_read(system->kernel, system_member(system, mm, SYSTEM_MM_AUXV) + offset, &entry,
                    sizeof(entry));
    }
    return entry;
}

static uint64_t auxv_value(const struct system *system, gva_t mm, uint64_t type)
{
    for (size_t i = 0;; i++) {
        Elf64_auxv_t entry = auxv_entry(system, mm, i);
        if (entry.a_type == type || entry.a_type == AT_NULL) {
            return entry.a_un.a_val;
        }
    }
}

void program_read_auxv(const struct system *system, const struct process *process,
                       struct buffer *auxv)
{
    Elf64_auxv_t entry;
    size_t index = 0;
    do {
        entry = auxv_entry(system, process->mm, index++);
        buffer_append(auxv, &entry, sizeof(entry));
    } while (entry.a_type != AT_NULL);
}

static bool find_segment(const struct system *system, gva_t mm, uint32_t type, Elf64_Phdr *header)
{
    gva_t headers = auxv_value(system, mm, AT_PHDR);
    size_t count = min_u64(auxv_value(system, mm, AT_PHNUM), MAX_PROGRAM_HEADERS);
    for (size_t i = 0; i < count; i++) {
        if (user_memory_read(system, mm, headers + i * sizeof(*header), header, sizeof(*header)) &&
            header->p_type == type) {
            return true;
        }
    }
    return false;
}

/* The dynamic linker leaves the address of its r_debug in the program's dynamic section. */
static gva_t find_r_debug(const struct system *system, gva_t mm)
{
    Elf64_Phdr self;
    Elf64_Phdr dynamic;
    if (!find_segment(system, mm, PT_PHDR, &self) ||
        !find_segment(system, mm, PT_DYNAMIC, &dynamic)) {
        return 0;
    }
    gva_t entries = auxv_value(system, mm, AT_PHDR) - self.p_vaddr + dynamic.p_vaddr;
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        Elf64_Dyn entry;
        if (!user_memory_read(system, mm, entries + i * sizeof(entry), &entry, sizeof(entry)) ||
            entry.d_tag == DT_NULL) {
            break;
        }
        if (entry.d_tag == DT_DEBUG) {
            return entry.d_un.d_ptr;
        }
    }
    return 0;
}

static bool leads_to(const struct system *system, const struct process *process, const char *path,
                     gva_t open_file)
{
    struct content_file file;
    bool exists = false;
    struct error *error = content_find_path(system->content, process->task, path, &file, &exists);
    bool is_same =
        !error && exists && file.inode == kernel_get(system->kernel, open_file, FIELD_FILE_INODE);
    error_free(error);
    return is_same;
}

static char *library_path(const struct system *system, const struct process *process,
                          const struct guest_link_map *link)
{
    char name[PATH_MAX];
    if (!user_memory_read_string(system, process->mm, link->name, name, sizeof(name))) {
        name[0] = '\0';
    }
    struct mapping mapping;
    if (mappings_find(system, process->mm, link->dynamic, &mapping) && mapping.file &&
        !(name[0] == '/' && leads_to(system, process, name, mapping.file))) {
        return vfs_opened_path(system->kernel, mapping.file);
    }
    return alloc_string(name);
}

struct library *program_libraries(const struct system *system, const struct process *process,
                                  size_t *count)
{
    *count = 0;
    struct guest_r_debug debug;
    gva_t r_debug = find_r_debug(system, process->mm);
    if (!r_debug || !user_memory_read(system, process->mm, r_debug, &debug, sizeof(debug))) {
        return NULL;
    }
    struct library *libraries = NULL;
    size_t capacity = 0;
    struct guest_link_map link;
    /* Checking the backward links rules out a loop. The first entry is the program itself. */
    for (gva_t previous = 0, entry = debug.first_link_map;
         entry && *count < MAX_LIBRARIES &&
         user_memory_read(system, process->mm, entry, &link, sizeof(link)) &&
         link.previous == previous;
         previous = entry, entry = link.next) {
        if (previous) {
            libraries = alloc_grow(libraries, &capacity, *count + 1, sizeof(*libraries));
            libraries[(*count)++] = (struct library){
                .path = library_path(system, process, &link),
                .link_map = entry,
                .bias = link.bias,
                .dynamic = link.dynamic,
                .is_vdso =
                    link.bias && link.bias == system_get(system, process->mm, SYSTEM_MM_VDSO),
            };
        }
    }
    return libraries;
}

void program_free_libraries(struct library *libraries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(libraries[i].path);
    }
    free(libraries);
}

static gva_t find_mapped_file(const struct system *system, gva_t mm, const char *path)
{
    size_t count;
    struct mapping *mappings = mappings_list(system, mm, &count);
    gva_t found = 0;
    for (size_t i = 0; i < count && !found; i++) {
        if (mappings[i].file && (i == 0 || mappings[i].file != mappings[i - 1].file)) {
            char *mapped = vfs_opened_path(system->kernel, mappings[i].file);
            found = strcmp(mapped, path) == 0 ? mappings[i].file : 0;
            free(mapped);
        }
    }
    free(mappings);
    return found;
}

struct error *program_find_file(const struct system *system, const struct process *process,
                                const char *path, struct content_file *file, bool *exists)
{
    gva_t mapped = find_mapped_file(system, process->mm, path);
    if (!mapped) {
        return content_find_path(system->content, process->task, path, file, exists);
    }
    *exists = true;
    return content_find_open_file(system->content, mapped, file);
}
