#include "analyzers/linux/kernel.h"

#include "analyzers/linux/fit.h"
#include "base/alloc.h"
#include "base/limit.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define SYSCALL_ENTRY_SYMBOL "entry_SYSCALL_64"
#define FIRST_IMAGE_SIZE (8 * MIB)
#define MAX_IMAGE_SIZE (128 * MIB)
/* With isolation, Linux unmaps the padding between its text and its data once it has booted. */
#define MAX_IMAGE_GAP (2 * MIB)
#define MAX_BTF_SIZE (64 * MIB)
#define MAX_LIST_LENGTH (1U << 20)
/* Of the preemption count: serving a soft interrupt, a hard one or an NMI. */
#define INTERRUPT_CONTEXT_BITS 0xff0100U

/* With isolation, user mode has a page table without the kernel, just after the whole one. */
#define ISOLATED_TABLE_BIT BIT(12)

#define KNOWN_PAGE_COUNT 64

/* The pages that have been looked up since kernel_begin_reading(), by page number. */
struct known_pages {
    bool is_in_use;
    gva_t stack_pointer; /* or 0 */
    uint64_t valid;      /* a bit for each */
    gva_t addresses[KNOWN_PAGE_COUNT];
    const uint8_t *bytes[KNOWN_PAGE_COUNT];
};

struct kernel {
    struct replay *replay;
    kernel_damage_fn *on_damage;
    void *context;
    struct kallsyms *symbols;
    struct types *own_types;
    const struct types *types;
    struct member layout[FIELD_COUNT];
    /* The kernel's own page table maps all of it, whatever the process, and with isolation on. */
    gpa_t page_table;
    struct known_pages *pages;
    uint64_t *damage_count;
    /* Offsets from the GS base. */
    uint64_t current_task;
    uint64_t preempt_count;
};

bool kernel_has_started(const struct replay *replay)
{
    struct guest_registers registers;
    replay_get_registers(replay, &registers);
    return registers.syscall_entry != 0;
}

/*
 * The system call entry is in the kernel's text, which its read-only data follows. The tables lie
 * early in that, so the image is copied only as far as it takes to find them.
 */
static struct error *parse_symbols(struct kernel *kernel, const struct guest_registers *registers)
{
    gva_t start = page_start(registers->syscall_entry);
    uint8_t *image = alloc_zeroed(MAX_IMAGE_SIZE);
    size_t size = 0;
    size_t tried = 0;
    struct error *error = NULL;
    for (size_t limit = FIRST_IMAGE_SIZE; limit <= MAX_IMAGE_SIZE; limit *= 2) {
        for (; tried < limit && tried - size <= MAX_IMAGE_GAP; tried += GUEST_PAGE_SIZE) {
            if (replay_read_virtual(kernel->replay, registers->cr3, start + tried, image + tried,
                                    GUEST_PAGE_SIZE)) {
                size = tried + GUEST_PAGE_SIZE;
            }
        }
        error_free(error);
        error = kallsyms_parse(image, size, SYSCALL_ENTRY_SYMBOL, registers->syscall_entry,
                               &kernel->symbols);
        if (!error || tried < limit) {
            break;
        }
    }
    free(image);
    return error;
}

static struct error *load_symbols(struct kernel *kernel, const struct guest_registers *registers)
{
    struct error *error = parse_symbols(kernel, registers);
    if (error) {
        return error;
    }
    gva_t page_table = kernel_symbol(kernel, "init_top_pgt");
    if (!page_table ||
        !replay_translate(kernel->replay, registers->cr3, page_table, &kernel->page_table)) {
        return error_new(ERROR_FAILED, "its symbol table lists no data; it must be built with "
                                       "CONFIG_KALLSYMS_ALL");
    }
    return NULL;
}

static struct error *load_own_types(struct kernel *kernel)
{
    gva_t start = kernel_symbol(kernel, "__start_BTF");
    uint64_t size = kernel_symbol(kernel, "__stop_BTF") - start;
    if (!start || size == 0) {
        return error_new(ERROR_FAILED, "it was built without CONFIG_DEBUG_INFO_BTF");
    }
    struct error *error = limit_check_size(size, MAX_BTF_SIZE, "its type information");
    if (error) {
        return error;
    }
    void *btf = alloc_zeroed(size);
    error = replay_read_virtual(kernel->replay, kernel->page_table, start, btf, size)
                ? types_parse(btf, size, &kernel->own_types)
                : error_new(ERROR_FAILED, "its type information lies outside its image");
    free(btf);
    return error;
}

static struct error *load_types(struct kernel *kernel, const struct types *spare_types)
{
    struct error *absence = load_own_types(kernel);
    if (!absence) {
        kernel->types = kernel->own_types;
        return layout_probe(kernel->types, kernel->layout);
    }
    struct error *error;
    if (spare_types) {
        kernel->types = spare_types;
        error = layout_probe(kernel->types, kernel->layout);
        error = error_wrap(error ? error : fit_check(kernel),
                           "the file given with --btf is for another kernel");
    } else {
        error = error_new(ERROR_FAILED, "it has no BTF (%s); supply its types with --btf FILE",
                          absence->message);
    }
    error_free(absence);
    return error;
}

/* Some kernels gather their busiest per-CPU variables in one structure. */
static struct error *find_per_cpu(const struct kernel *kernel, const char *name,
                                  const char *hot_member, uint64_t *offset)
{
    struct member member;
    if (kallsyms_find(kernel->symbols, "pcpu_hot", offset) &&
        types_find_member(kernel->types, hot_member, &member)) {
        *offset += member.offset;
        return NULL;
    }
    if (kallsyms_find(kernel->symbols, name, offset)) {
        return NULL;
    }
    return error_new(ERROR_FAILED, "it has no variable %s", name);
}

static struct error *load(struct kernel *kernel, const struct types *spare_types)
{
    struct guest_registers registers;
    replay_get_registers(kernel->replay, &registers);
    struct error *error = load_symbols(kernel, &registers);
    if (error && registers.cr3 & ISOLATED_TABLE_BIT) {
        error_free(error);
        kallsyms_free(kernel->symbols);
        kernel->symbols = NULL;
        registers.cr3 &= ~ISOLATED_TABLE_BIT;
        error = load_symbols(kernel, &registers);
    }
    if (!error) {
        error = load_types(kernel, spare_types);
    }
    if (!error) {
        error =
            find_per_cpu(kernel, "current_task", "pcpu_hot.current_task", &kernel->current_task);
    }
    if (!error) {
        error = find_per_cpu(kernel, "__preempt_count", "pcpu_hot.preempt_count",
                             &kernel->preempt_count);
    }
    return error;
}

struct error *kernel_open(struct replay *replay, const struct types *spare_types,
                          kernel_damage_fn *on_damage, void *context, struct kernel **kernel)
{
    struct kernel *opened = alloc_zeroed(sizeof(*opened));
    opened->replay = replay;
    opened->pages = alloc_zeroed(sizeof(*opened->pages));
    opened->damage_count = alloc_zeroed(sizeof(*opened->damage_count));
    opened->on_damage = on_damage;
    opened->context = context;
    struct error *error = load(opened, spare_types);
    if (error) {
        kernel_close(opened);
        return error;
    }
    *kernel = opened;
    return NULL;
}

void kernel_close(struct kernel *kernel)
{
    if (kernel) {
        kallsyms_free(kernel->symbols);
        types_free(kernel->own_types);
        free(kernel->pages);
        free(kernel->damage_count);
        free(kernel);
    }
}

struct replay *kernel_replay(const struct kernel *kernel)
{
    return kernel->replay;
}

const struct kallsyms *kernel_symbols(const struct kernel *kernel)
{
    return kernel->symbols;
}

const struct types *kernel_types(const struct kernel *kernel)
{
    return kernel->types;
}

gva_t kernel_symbol(const struct kernel *kernel, const char *name)
{
    gva_t address;
    return kallsyms_find(kernel->symbols, name, &address) ? address : 0;
}

void kernel_report_damage(const struct kernel *kernel)
{
    ++*kernel->damage_count;
    kernel->on_damage(kernel->context);
}

uint64_t kernel_damage_count(const struct kernel *kernel)
{
    return *kernel->damage_count;
}

void kernel_begin_reading(struct kernel *kernel)
{
    kernel->pages->is_in_use = true;
}

void kernel_end_reading(struct kernel *kernel)
{
    kernel->pages->is_in_use = false;
    kernel->pages->stack_pointer = 0;
    kernel->pages->valid = 0;
}

void kernel_spare_dead_stack(struct kernel *kernel, gva_t stack_pointer)
{
    kernel->pages->stack_pointer = stack_pointer;
}

/* NULL unless the `size` bytes lie in one page of RAM. */
static inline const uint8_t *peek(const struct kernel *kernel, gva_t address, size_t size)
{
    struct known_pages *pages = kernel->pages;
    gva_t stack = pages->stack_pointer;
    gva_t start = address - stack < page_remaining(stack) ? stack : page_start(address);
    unsigned slot = start / GUEST_PAGE_SIZE % KNOWN_PAGE_COUNT;
    if (!(pages->valid & BIT(slot)) || pages->addresses[slot] != start) {
        pages->addresses[slot] = start;
        pages->bytes[slot] = replay_peek(kernel->replay, kernel->page_table, start);
        pages->valid |= pages->is_in_use ? BIT(slot) : 0;
    }
    const uint8_t *bytes = pages->bytes[slot];
    return bytes && size <= page_remaining(address) ? bytes + (address - start) : NULL;
}

bool kernel_try_read(const struct kernel *kernel, gva_t address, void *data, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, page_remaining(address + done));
        const uint8_t *bytes = peek(kernel, address + done, part);
        if (!bytes) {
            return false;
        }
        memcpy((uint8_t *)data + done, bytes, part);
    }
    return true;
}

void kernel_read(const struct kernel *kernel, gva_t address, void *data, size_t size)
{
    if (!kernel_try_read(kernel, address, data, size)) {
        memset(data, 0, size);
        kernel_report_damage(kernel);
    }
}

/* Most reads are of these, and a copy of constant size is one instruction. */
static uint64_t read_integer(const struct kernel *kernel, gva_t address, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = peek(kernel, address, sizeof(value));
    if (bytes) {
        memcpy(&value, bytes, sizeof(value));
        return size < sizeof(value) ? value & (BIT(size * CHAR_BIT) - 1) : value;
    }
    kernel_read(kernel, address, &value, min_u64(size, sizeof(value)));
    return value;
}

gva_t kernel_read_pointer(const struct kernel *kernel, gva_t address)
{
    return read_integer(kernel, address, sizeof(gva_t));
}

void kernel_read_string(const struct kernel *kernel, gva_t address, char *text, size_t size)
{
    /* A page at a time, since the one after the terminator need not be mapped. */
    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, page_remaining(address + done));
        kernel_read(kernel, address + done, text + done, part);
        if (memchr(text + done, '\0', part)) {
            return;
        }
    }
    text[size - 1] = '\0';
}

uint64_t kernel_get_member(const struct kernel *kernel, gva_t structure, struct member member)
{
    return read_integer(kernel, structure + member.offset, member.size);
}

uint64_t kernel_get(const struct kernel *kernel, gva_t structure, enum field field)
{
    return kernel_get_member(kernel, structure, kernel->layout[field]);
}

bool kernel_has_field(const struct kernel *kernel, enum field field)
{
    return kernel->layout[field].size > 0;
}

gva_t kernel_member(const struct kernel *kernel, gva_t structure, enum field field)
{
    return structure + kernel->layout[field].offset;
}

gva_t kernel_container(const struct kernel *kernel, gva_t member, enum field field)
{
    return member - kernel->layout[field].offset;
}

bool kernel_translate(const struct kernel *kernel, gva_t address, gpa_t *physical)
{
    return replay_translate(kernel->replay, kernel->page_table, address, physical);
}

/* How many of the links come before the first repeat, given that the next would be links[known]. */
static size_t count_distinct(const gva_t *links, size_t count, size_t known)
{
    size_t period = 1;
    while (known + period < count && links[known + period] != links[known]) {
        period++;
    }
    size_t distinct = period;
    while (distinct < count && links[distinct] != links[distinct - period]) {
        distinct++;
    }
    return distinct;
}

gva_t *kernel_read_list(const struct kernel *kernel, gva_t head, size_t *count)
{
    gva_t *links = NULL;
    size_t capacity = 0;
    *count = 0;
    for (gva_t link = kernel_read_pointer(kernel, head), next; link != head; link = next) {
        /* In a loop that misses the head, some link equals the one that is half as far along. */
        bool has_looped = *count > 0 && link == links[*count / 2];
        if (has_looped) {
            *count = count_distinct(links, *count, *count / 2);
        }
        if (has_looped || *count == MAX_LIST_LENGTH ||
            !kernel_try_read(kernel, link, &next, sizeof(next))) {
            kernel_report_damage(kernel);
            break;
        }
        links = alloc_grow(links, &capacity, *count + 1, sizeof(*links));
        links[(*count)++] = link;
    }
    return links;
}

/* The machine has one CPU. Its GS base is no guide, since entry code runs with either one. */
gva_t kernel_per_cpu_base(const struct kernel *kernel)
{
    return kernel_read_pointer(kernel, kernel_symbol(kernel, "__per_cpu_offset"));
}

gva_t kernel_running_task(const struct kernel *kernel)
{
    return kernel_read_pointer(kernel, kernel_per_cpu_base(kernel) + kernel->current_task);
}

gva_t kernel_current_task(const struct kernel *kernel, const struct guest_registers *registers)
{
    return kernel_read_pointer(kernel, registers->gs_base + kernel->current_task);
}

bool kernel_in_interrupt(const struct kernel *kernel, const struct guest_registers *registers)
{
    uint32_t count;
    kernel_read(kernel, registers->gs_base + kernel->preempt_count, &count, sizeof(count));
    return count & INTERRUPT_CONTEXT_BITS;
}

bool kernel_read_user(const struct kernel *kernel, gva_t address, void *data, size_t size)
{
    struct guest_registers registers;
    replay_get_registers(kernel->replay, &registers);
    return replay_read_virtual(kernel->replay, registers.cr3, address, data, size);
}
