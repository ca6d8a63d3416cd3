/* The bzImage format is described in Linux's Documentation/arch/x86/boot.rst. */
#include "machine/boot/kernel.h"

#include "machine/ram.h"

#include <gelf.h>
#include <inttypes.h>
#include <string.h>

#define HEADER_OFFSET offsetof(struct boot_params, hdr)
#define HEADER_MAGIC 0x53726448 /* "HdrS" */
#define BOOT_FLAG 0xaa55
#define PROTOCOL_WITH_64_BIT_ENTRY 0x020c
#define ENTRY_64_OFFSET 0x200
#define SETUP_SECTOR_SIZE 512
#define DEFAULT_SETUP_SECTORS 4
#define PARAGRAPH_SIZE 16

/* Linux's values on x86-64, which an ELF file does not state. */
#define LINUX_MAX_COMMAND_LINE 2047
#define LINUX_INITRD_ADDRESS_MAX 0x7fffffff
#define LINUX_ALIGNMENT (2 * MIB)

#define LINUX_WORKING_MEMORY (8 * MIB)

static struct error *cut_off(size_t size, uint64_t needed)
{
    return error_new(ERROR_FAILED,
                     "the kernel is cut off: it has %zu of at least %" PRIu64 " bytes", size,
                     needed);
}

static struct error *not_64_bit(void)
{
    return error_new(ERROR_FAILED, "the kernel is 32-bit, or too old to have a 64-bit entry point; "
                                   "use an x86-64 kernel");
}

static struct error *add_segment(struct kernel *kernel, struct kernel_segment segment,
                                 uint64_t extent)
{
    if (segment.address < KERNEL_LOWEST_ADDRESS || segment.address > RAM_HOLE_START ||
        extent > RAM_HOLE_START - segment.address) {
        return error_new(ERROR_FAILED,
                         "the kernel asks to be loaded at %#" PRIx64
                         ", and does not lie between 1 MiB and 3 GiB",
                         segment.address);
    }
    if (kernel->segment_count == KERNEL_MAX_SEGMENTS) {
        return error_new(ERROR_FAILED, "the kernel has more than %d segments", KERNEL_MAX_SEGMENTS);
    }
    kernel->segments[kernel->segment_count++] = segment;
    kernel->end = max_u64(kernel->end, segment.address + extent);
    return NULL;
}

static bool is_bzimage(const uint8_t *file, size_t size)
{
    const uint32_t magic = HEADER_MAGIC;
    const size_t offset = offsetof(struct boot_params, hdr.header);
    return size >= offset + sizeof(magic) && memcmp(file + offset, &magic, sizeof(magic)) == 0;
}

static struct error *parse_bzimage(const uint8_t *file, size_t size, struct kernel *kernel)
{
    struct setup_header *header = &kernel->header;
    if (size < HEADER_OFFSET + sizeof(*header)) {
        return cut_off(size, HEADER_OFFSET + sizeof(*header));
    }
    memcpy(header, file + HEADER_OFFSET, sizeof(*header));
    if (header->version < PROTOCOL_WITH_64_BIT_ENTRY || !(header->xloadflags & XLF_KERNEL_64)) {
        return not_64_bit();
    }
    uint64_t setup_sectors = header->setup_sects ? header->setup_sects : DEFAULT_SETUP_SECTORS;
    uint64_t start = (setup_sectors + 1) * SETUP_SECTOR_SIZE;
    uint64_t stated = max_u64((uint64_t)header->syssize * PARAGRAPH_SIZE, ENTRY_64_OFFSET);
    /* The stated size is rounded up to a paragraph. A signature may follow it. */
    if (size + PARAGRAPH_SIZE <= start + stated) {
        return cut_off(size, start + stated);
    }
    /* Later protocols may lengthen the header. A recording must not depend on our build's. */
    size_t known = offsetof(struct setup_header, kernel_info_offset);
    memset((uint8_t *)header + known, 0, sizeof(*header) - known);

    struct kernel_segment segment = {.address = header->pref_address,
                                     .data = file + start,
                                     .data_size = min_u64(stated, size - start)};
    kernel->entry = segment.address + ENTRY_64_OFFSET;
    kernel->working_memory = LINUX_WORKING_MEMORY;
    return add_segment(kernel, segment, max_u64(stated, header->init_size));
}

static struct error *add_elf_segment(const uint8_t *file, size_t size, const GElf_Phdr *header,
                                     struct kernel *kernel)
{
    if (header->p_type == PT_INTERP || header->p_type == PT_TLS) {
        return error_new(ERROR_FAILED, "the kernel file is an ordinary program, not a kernel");
    }
    if (header->p_type != PT_LOAD || !header->p_memsz) {
        return NULL;
    }
    if (header->p_filesz > header->p_memsz) {
        return error_new(ERROR_FAILED, "the kernel is damaged: a segment exceeds its own size");
    }
    if (header->p_offset > size || header->p_filesz > size - header->p_offset) {
        return cut_off(size, header->p_offset + header->p_filesz);
    }
    struct kernel_segment segment = {.address = header->p_paddr,
                                     .data = file + header->p_offset,
                                     .data_size = header->p_filesz,
                                     .zero_size = header->p_memsz - header->p_filesz};
    return add_segment(kernel, segment, header->p_memsz);
}

/* The entry point is a physical address, as in vmlinux, since memory is mapped one to one. */
static struct error *check_entry(const struct kernel *kernel)
{
    for (size_t i = 0; i < kernel->segment_count; i++) {
        if (kernel->entry - kernel->segments[i].address < kernel->segments[i].data_size) {
            return NULL;
        }
    }
    return error_new(ERROR_FAILED,
                     "the kernel's entry point %#" PRIx64 " is not a physical address inside it",
                     kernel->entry);
}

static struct error *read_elf(Elf *elf, const uint8_t *file, size_t size, struct kernel *kernel)
{
    GElf_Ehdr header;
    if (!gelf_getehdr(elf, &header)) {
        return error_new(ERROR_FAILED, "the kernel is cut off or damaged in its ELF header");
    }
    if (header.e_machine == EM_386) {
        return not_64_bit();
    }
    if (header.e_machine != EM_X86_64 || gelf_getclass(elf) != ELFCLASS64) {
        return error_new(ERROR_FAILED, "the kernel is for another architecture than x86-64");
    }
    if (header.e_type != ET_EXEC) {
        return error_new(ERROR_FAILED,
                         "the kernel file is a program, a library or a module, not a kernel");
    }
    for (int i = 0; i < header.e_phnum; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(elf, i, &segment)) {
            return cut_off(size, header.e_phoff + header.e_phnum * sizeof(segment));
        }
        struct error *error = add_elf_segment(file, size, &segment, kernel);
        if (error) {
            return error;
        }
    }
    kernel->entry = header.e_entry;
    return check_entry(kernel);
}

static struct error *parse_elf(const uint8_t *file, size_t size, struct kernel *kernel)
{
    kernel->header = (struct setup_header){
        .boot_flag = BOOT_FLAG,
        .header = HEADER_MAGIC,
        .version = PROTOCOL_WITH_64_BIT_ENTRY,
        .loadflags = LOADED_HIGH,
        .initrd_addr_max = LINUX_INITRD_ADDRESS_MAX,
        .kernel_alignment = LINUX_ALIGNMENT,
        .cmdline_size = LINUX_MAX_COMMAND_LINE,
    };
    elf_version(EV_CURRENT);
    /* libelf takes a writable pointer, and only reads through it. */
    Elf *elf = elf_memory((char *)file, size);
    struct error *error = read_elf(elf, file, size, kernel);
    elf_end(elf);
    return error;
}

struct error *kernel_parse(const uint8_t *file, size_t size, struct kernel *kernel)
{
    *kernel = (struct kernel){0};
    if (!size) {
        return error_new(ERROR_FAILED, "the kernel file is empty");
    }
    if (size >= SELFMAG && memcmp(file, ELFMAG, SELFMAG) == 0) {
        return parse_elf(file, size, kernel);
    }
    if (is_bzimage(file, size)) {
        return parse_bzimage(file, size, kernel);
    }
    return error_new(ERROR_FAILED,
                     "the kernel file is neither an x86 bzImage (vmlinuz) nor an ELF (vmlinux)");
}
