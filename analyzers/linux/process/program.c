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
/* Where members lie in both classes of ELF, counted in words. */
#define SEGMENT_ADDRESS_WORD 2 /* p_vaddr */
#define FIRST_LINK_MAP_WORD 1  /* r_debug.r_map */

/* A process's memory, whose ELF structures are made of words of 4 or 8 bytes. */
struct image {
    const struct system *system;
    gva_t mm;
    size_t word_size;
};

/* An entry of the auxiliary vector, or of the dynamic section. */
struct tagged_word {
    uint64_t tag;
    uint64_t value;
};

/* The public part of <link.h>'s structure, with the guest's pointers. */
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

static struct image image_of(const struct system *system, const struct process *process)
{
    bool is_32bit = program_is_32bit(system, process);
    return (struct image){system, process->mm, is_32bit ? sizeof(uint32_t) : sizeof(uint64_t)};
}

static bool read_word(const struct image *image, gva_t array, size_t index, uint64_t *word)
{
    *word = 0;
    return user_memory_read(image->system, image->mm, array + index * image->word_size, word,
                            image->word_size);
}

static struct tagged_word auxv_entry(const struct image *image, size_t index)
{
    const struct system *system = image->system;
    struct tagged_word entry = {AT_NULL, 0};
    size_t offset = 2 * index * image->word_size;
    if (index < MAX_AUXV_ENTRIES && offset < system->layout[SYSTEM_MM_AUXV].size) {
        gva_t address = system_member(system, image->mm, SYSTEM_MM_AUXV) + offset;
        kernel_read(system->kernel, address, &entry.tag, image->word_size);
        kernel_read(system->kernel, address + image->word_size, &entry.value, image->word_size);
    }
    return entry;
}

static uint64_t auxv_value(const struct image *image, uint64_t type)
{
    for (size_t i = 0;; i++) {
        struct tagged_word entry = auxv_entry(image, i);
        if (entry.tag == type || entry.tag == AT_NULL) {
            return entry.value;
        }
    }
}

void program_read_auxv(const struct system *system, const struct process *process,
                       struct buffer *auxv)
{
    struct image image = image_of(system, process);
    struct tagged_word entry;
    size_t index = 0;
    do {
        entry = auxv_entry(&image, index++);
        buffer_append(auxv, &entry.tag, image.word_size);
        buffer_append(auxv, &entry.value, image.word_size);
    } while (entry.tag != AT_NULL);
}

/* Gives the address at which the segment was linked. */
static bool find_segment(const struct image *image, uint32_t type, gva_t *address)
{
    gva_t header = auxv_value(image, AT_PHDR);
    size_t size = auxv_value(image, AT_PHENT);
    size_t count = min_u64(auxv_value(image, AT_PHNUM), MAX_PROGRAM_HEADERS);
    for (size_t i = 0; i < count; i++, header += size) {
        uint32_t found;
        if (user_memory_read(image->system, image->mm, header, &found, sizeof(found)) &&
            found == type) {
            return read_word(image, header, SEGMENT_ADDRESS_WORD, address);
        }
    }
    return false;
}

/* The dynamic linker leaves the address of its r_debug in the program's dynamic section. */
static gva_t find_r_debug(const struct image *image)
{
    gva_t self;
    gva_t dynamic;
    if (!find_segment(image, PT_PHDR, &self) || !find_segment(image, PT_DYNAMIC, &dynamic)) {
        return 0;
    }
    gva_t entries = auxv_value(image, AT_PHDR) - self + dynamic;
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        struct tagged_word entry;
        if (!read_word(image, entries, 2 * i, &entry.tag) ||
            !read_word(image, entries, 2 * i + 1, &entry.value) || entry.tag == DT_NULL) {
            break;
        }
        if (entry.tag == DT_DEBUG) {
            return entry.value;
        }
    }
    return 0;
}

static bool read_link_map(const struct image *image, gva_t address, struct guest_link_map *link)
{
    gva_t *members[] = {&link->bias, &link->name, &link->dynamic, &link->next, &link->previous};
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        if (!read_word(image, address, i, members[i])) {
            return false;
        }
    }
    return true;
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
    struct image image = image_of(system, process);
    gva_t first;
    gva_t r_debug = find_r_debug(&image);
    if (!r_debug || !read_word(&image, r_debug, FIRST_LINK_MAP_WORD, &first)) {
        return NULL;
    }
    struct library *libraries = NULL;
    size_t capacity = 0;
    struct guest_link_map link;
    /* Checking the backward links rules out a loop. The first entry is the program itself. */
    for (gva_t previous = 0, entry = first;
         entry && *count < MAX_LIBRARIES && read_link_map(&image, entry, &link) &&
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
