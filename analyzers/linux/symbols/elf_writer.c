#include "analyzers/linux/symbols/elf_writer.h"

#include "base/alloc.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#define FILE_ALIGNMENT 8
#define MAX_GAP_IN_SECTION MIB
#define MAX_SECTIONS 30000

/* The sections that stand for code and data follow these. */
enum {
    SECTION_NULL,
    SECTION_NAMES,
    SECTION_SYMBOLS,
    SECTION_FRAMES,
    FIXED_SECTION_COUNT
};

struct writer {
    struct buffer names; /* of symbols and of sections */
    struct buffer locals;
    struct buffer globals;
    Elf64_Shdr *sections;
    size_t section_count;
};

static uint32_t add_name(struct writer *writer, const char *name)
{
    uint32_t offset = writer->names.size;
    buffer_append(&writer->names, name, strlen(name) + 1);
    return offset;
}

/* Where code and data meet at one address, the data is a marker of the end or of the start. */
static int compare_symbols(const void *first, const void *second)
{
    const struct elf_symbol *a = first;
    const struct elf_symbol *b = second;
    if (a->address != b->address) {
        return a->address < b->address ? -1 : 1;
    }
    return a->is_function != b->is_function ? a->is_function - b->is_function
                                            : strcmp(a->name, b->name);
}

/* Symbols come by address. Each run of functions, or of variables, is a section. */
static uint16_t place_in_section(struct writer *writer, const struct elf_symbol *symbol)
{
    uint64_t flags = SHF_ALLOC | (symbol->is_function ? SHF_EXECINSTR : SHF_WRITE);
    Elf64_Shdr *section = &writer->sections[writer->section_count - 1];
    uint64_t offset = symbol->address - section->sh_addr;
    if (section->sh_flags != flags || offset > section->sh_size + MAX_GAP_IN_SECTION) {
        if (writer->section_count == MAX_SECTIONS) {
            return SHN_ABS;
        }
        section->sh_size = min_u64(section->sh_size, offset);
        offset = 0;
        section = &writer->sections[writer->section_count++];
        *section = (Elf64_Shdr){
            .sh_name = add_name(writer, symbol->is_function ? ".text" : ".data"),
            .sh_type = SHT_NOBITS,
            .sh_flags = flags,
            .sh_addr = symbol->address,
            .sh_addralign = 1,
        };
    }
    section->sh_size = max_u64(section->sh_size, offset + symbol->size);
    return writer->section_count - 1;
}

static void add_symbol(struct writer *writer, gva_t base, const struct elf_symbol *symbol)
{
    Elf64_Sym entry = {
        .st_name = add_name(writer, symbol->name),
        .st_info = ELF64_ST_INFO(symbol->is_global ? STB_GLOBAL : STB_LOCAL,
                                 symbol->is_function ? STT_FUNC : STT_OBJECT),
        .st_value = symbol->address,
        .st_size = symbol->size,
    };
    entry.st_shndx = symbol->address < base ? SHN_ABS : place_in_section(writer, symbol);
    buffer_append(symbol->is_global ? &writer->globals : &writer->locals, &entry, sizeof(entry));
}

/* Returns where the bytes went. */
static uint64_t append_aligned(struct buffer *file, const void *data, size_t size)
{
    size_t padding = align_up(file->size, FILE_ALIGNMENT) - file->size;
    memset(buffer_extend(file, padding), 0, padding);
    buffer_append(file, data, size);
    return file->size - size;
}

static void append_section(struct buffer *file, Elf64_Shdr *section, const struct buffer *content)
{
    section->sh_offset = append_aligned(file, content->data, content->size);
    section->sh_size = content->size;
    section->sh_addralign = FILE_ALIGNMENT;
}

static void append_sections(struct writer *writer, const struct buffer *debug_frame,
                            struct buffer *file)
{
    Elf64_Shdr *sections = writer->sections;
    sections[SECTION_NAMES] =
        (Elf64_Shdr){.sh_name = add_name(writer, ".strtab"), .sh_type = SHT_STRTAB};
    sections[SECTION_FRAMES] =
        (Elf64_Shdr){.sh_name = add_name(writer, ".debug_frame"), .sh_type = SHT_PROGBITS};
    sections[SECTION_SYMBOLS] = (Elf64_Shdr){
        .sh_name = add_name(writer, ".symtab"),
        .sh_type = SHT_SYMTAB,
        .sh_link = SECTION_NAMES,
        .sh_info = writer->locals.size / sizeof(Elf64_Sym),
        .sh_entsize = sizeof(Elf64_Sym),
    };
    buffer_append(&writer->locals, writer->globals.data, writer->globals.size);
    append_section(file, &sections[SECTION_NAMES], &writer->names);
    append_section(file, &sections[SECTION_SYMBOLS], &writer->locals);
    append_section(file, &sections[SECTION_FRAMES], debug_frame);
}

struct file_start {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
};

static struct file_start describe_file(const struct writer *writer, gva_t base,
                                       uint64_t section_table)
{
    const Elf64_Shdr *last = &writer->sections[writer->section_count - 1];
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_EXEC,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_entry = base,
        .e_phoff = offsetof(struct file_start, segment),
        .e_shoff = section_table,
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = writer->section_count,
        .e_shstrndx = SECTION_NAMES,
    };
    Elf64_Phdr segment = {
        .p_type = PT_LOAD,
        .p_flags = PF_R | PF_W | PF_X,
        .p_vaddr = base,
        .p_paddr = base,
        .p_memsz = last->sh_addr ? last->sh_addr + last->sh_size - base : 0,
        .p_align = 1,
    };
    return (struct file_start){header, segment};
}

void elf_write_symbols(gva_t base, struct elf_symbol *symbols, size_t count,
                       const struct buffer *debug_frame, struct buffer *file)
{
    struct writer writer = {
        .sections = alloc_zeroed(MAX_SECTIONS * sizeof(Elf64_Shdr)),
        .section_count = FIXED_SECTION_COUNT,
    };
    add_name(&writer, "");
    buffer_append(&writer.locals, &(Elf64_Sym){0}, sizeof(Elf64_Sym));
    qsort(symbols, count, sizeof(*symbols), compare_symbols);
    for (size_t i = 0; i < count; i++) {
        add_symbol(&writer, base, &symbols[i]);
    }

    buffer_extend(file, sizeof(struct file_start));
    append_sections(&writer, debug_frame, file);
    uint64_t section_table =
        append_aligned(file, writer.sections, writer.section_count * sizeof(Elf64_Shdr));
    struct file_start start = describe_file(&writer, base, section_table);
    memcpy(file->data, &start, sizeof(start));

    buffer_free(&writer.names);
    buffer_free(&writer.locals);
    buffer_free(&writer.globals);
    free(writer.sections);
}
