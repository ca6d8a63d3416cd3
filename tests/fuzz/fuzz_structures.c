/*
 * The walks of a kernel's structures, over the memory of a real guest: $FUZZ_GUEST is a recording
 * that begins while it runs. Each walk first notes the words that it reads. An input chooses a
 * walk, and lists edits to its words, which are undone afterwards.
 */
#include "fuzz.h"

#include "analyzers/linux/pages/free_pages.h"
#include "analyzers/linux/pages/own_pages.h"
#include "analyzers/linux/process/arguments.h"
#include "analyzers/linux/process/descriptors.h"
#include "analyzers/linux/process/mappings.h"
#include "analyzers/linux/process/status.h"
#include "analyzers/linux/process/users.h"
#include "analyzers/linux/symbols/modules.h"
#include "base/alloc.h"
#include "base/cursor.h"

#include <assert.h>
#include <string.h>

#define MAX_WORDS (64 * KIB)
#define MAX_WORDS_OF_A_READ 32
#define MAX_EDITS 16

/* One member is read of each frame of RAM, and would crowd out the rest. So most are passed over.
 */
#define SAMPLING 128

void __lsan_disable(void);
void __lsan_enable(void);

struct walk {
    void (*run)(void);
    size_t word_count;
    gva_t *words;
};

/* Neither libFuzzer nor the linker's wrappers pass a context. */
static struct {
    struct replay *replay;
    struct kernel *kernel;
    struct inspector inspector;
    gva_t direct_map;
    struct page_set free_pages;           /* before any edit */
    bool is_forged;                       /* the edits may agree with one another */
    struct walk *noting;                  /* or NULL */
    size_t member_reads[GUEST_PAGE_SIZE]; /* by offset */
} guest;

static void note(gva_t address, size_t size)
{
    struct walk *walk = guest.noting;
    for (size_t i = 0; walk && i < MAX_WORDS_OF_A_READ && i * sizeof(gva_t) < size; i++) {
        gva_t word = address + i * sizeof(gva_t);
        if (walk->word_count < MAX_WORDS && page_remaining(word) >= sizeof(gva_t) &&
            !memmem(walk->words, walk->word_count * sizeof(word), &word, sizeof(word))) {
            walk->words[walk->word_count++] = word;
        }
    }
}

#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(kernel_get);
WRAPPED(kernel_get_member);
WRAPPED(kernel_read);
WRAPPED(kernel_read_list);
WRAPPED(kernel_read_pointer);
WRAPPED(kernel_try_read);
WRAPPED(replay_read_physical);

uint64_t __wrap_kernel_get(const struct kernel *kernel, gva_t structure, enum field field)
{
    note(kernel_member(kernel, structure, field), 1);
    return __real_kernel_get(kernel, structure, field);
}

uint64_t __wrap_kernel_get_member(const struct kernel *kernel, gva_t structure,
                                  struct member member)
{
    size_t count = guest.member_reads[member.offset % GUEST_PAGE_SIZE]++;
    if (count < SAMPLING || count % SAMPLING == 0) {
        note(structure + member.offset, 1);
    }
    return __real_kernel_get_member(kernel, structure, member);
}

void __wrap_kernel_read(const struct kernel *kernel, gva_t address, void *data, size_t size)
{
    note(address, size);
    __real_kernel_read(kernel, address, data, size);
}

gva_t *__wrap_kernel_read_list(const struct kernel *kernel, gva_t head, size_t *count)
{
    gva_t *links = __real_kernel_read_list(kernel, head, count);
    note(head, 1);
    for (size_t i = 0; i < *count; i++) {
        note(links[i], 1);
    }
    return links;
}

gva_t __wrap_kernel_read_pointer(const struct kernel *kernel, gva_t address)
{
    note(address, 1);
    return __real_kernel_read_pointer(kernel, address);
}

bool __wrap_kernel_try_read(const struct kernel *kernel, gva_t address, void *data, size_t size)
{
    note(address, size);
    return __real_kernel_try_read(kernel, address, data, size);
}

/* A whole page is a page table. Its entries are edited through the kernel's map of all RAM. */
bool __wrap_replay_read_physical(const struct replay *replay, gpa_t address, void *data,
                                 size_t size)
{
    bool is_read = __real_replay_read_physical(replay, address, data, size);
    for (size_t at = 0; guest.noting && is_read && size == GUEST_PAGE_SIZE && at < size;
         at += sizeof(uint64_t)) {
        if (!bytes_are_zero((uint8_t *)data + at, sizeof(uint64_t))) {
            note(guest.direct_map + address + at, 1);
        }
    }
    return is_read;
}

static void walk_process(const struct system *system, const struct process *process)
{
    size_t count;
    struct status status = status_read(&guest.inspector, process);
    status_free(&status);
    free(status_threads(&guest.inspector, process, &count));
    struct descriptor *descriptors = descriptors_list(&guest.inspector, process, &count);
    descriptors_free(descriptors, count);
    struct words arguments = arguments_read(system, process->mm);
    words_free(&arguments);
    struct buffer maps = {0};
    mappings_format(system, process->mm, &maps);
    buffer_free(&maps);
}

static void walk_processes(void)
{
    const struct system *system = guest.inspector.system;
    size_t count;
    kernel_begin_reading(guest.kernel);
    struct process *processes = process_list(system, &count);
    for (size_t i = 0; i < count; i++) {
        if (processes[i].mm) {
            walk_process(system, &processes[i]);
        }
    }
    free(processes);
    struct users users = {0};
    error_free(users_read(system, &users));
    users_free(&users);
    kernel_end_reading(guest.kernel);
}

static void walk_modules(void)
{
    size_t count;
    struct module *modules = modules_list(guest.kernel, &count);
    for (size_t i = 0; i < count; i++) {
        free(modules_status(guest.kernel, &modules[i]).users);
    }
    free(modules);
}

/* No single wrong word may make a page free that is in use. */
static void walk_free_pages(void)
{
    struct page_set pages;
    require(free_pages_find(guest.kernel, &pages));
    if (guest.noting) {
        assert(page_set_count(&pages) > 0);
        guest.free_pages = pages;
        return;
    }
    for (size_t i = 0; i < pages.limit / PAGE_SET_WORD_BITS && !guest.is_forged; i++) {
        assert(!(pages.words[i] & ~guest.free_pages.words[i]));
    }
    page_set_free(&pages);
}

static bool is_any_but_init(void *context, const struct process *process)
{
    (void)context;
    return process->id.pid != 1;
}

/* Damage must leave no page public. */
static void walk_own_pages(void)
{
    struct page_set pages;
    uint64_t damage = kernel_damage_count(guest.kernel);
    require(own_pages_find(guest.inspector.system, is_any_but_init, NULL, &pages));
    assert(page_set_count(&pages) > 0 || !guest.noting);
    assert(page_set_count(&pages) == 0 || kernel_damage_count(guest.kernel) == damage);
    page_set_free(&pages);
}

static struct walk walks[] = {
    {.run = walk_processes},
    {.run = walk_modules},
    {.run = walk_free_pages},
    {.run = walk_own_pages},
};

static void expect_damage_later(void *context)
{
    (void)context;
    assert(!guest.noting);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count;
    (void)arguments;
    const char *path = getenv("FUZZ_GUEST");
    require(path ? NULL : error_new(ERROR_USAGE, "FUZZ_GUEST must name a recording"));
    struct system *system;
    __lsan_disable(); /* it cannot see the pointers in mapped pages */
    require(replay_open(path, &(struct replay_options){0}, &guest.replay));
    __lsan_enable();
    require(kernel_open(guest.replay, NULL, expect_damage_later, NULL, &guest.kernel));
    require(system_open(guest.kernel, &system));
    require(inspector_open(system, &guest.inspector));
    guest.direct_map =
        kernel_read_pointer(guest.kernel, kernel_symbol(guest.kernel, "page_offset_base"));
    for (size_t i = 0; i < ARRAY_SIZE(walks); i++) {
        memset(guest.member_reads, 0, sizeof(guest.member_reads));
        walks[i].words = alloc_zeroed(MAX_WORDS * sizeof(gva_t));
        guest.noting = &walks[i];
        walks[i].run();
        fprintf(stderr, "Walk %zu reads %zu words\n", i, walks[i].word_count);
    }
    guest.noting = NULL;
    return 0;
}

/* Where the word is in the guest's RAM. The guest never runs again, so it may be written. */
static uint8_t *find_word(gva_t address)
{
    struct guest_registers registers;
    replay_get_registers(guest.replay, &registers);
    return (uint8_t *)replay_peek(guest.replay, registers.cr3, address);
}

static gva_t take_word(struct cursor *input, const struct walk *walk)
{
    return walk->words[cursor_u16(input) % walk->word_count];
}

/* Wild pointers fail at once. Those to other structures make loops, and confuse types. */
static uint64_t take_value(struct cursor *input, const struct walk *walk, uint64_t old)
{
    uint64_t other = 0;
    switch (cursor_u8(input) % 6) {
    case 0:
        return cursor_u64(input);
    case 1:
        return (int8_t)cursor_u8(input);
    case 2:
        return old + (int8_t)cursor_u8(input);
    case 3:
        return old ^ BIT(cursor_u8(input) % 64);
    case 4:
        return take_word(input, walk);
    default:
        kernel_try_read(guest.kernel, take_word(input, walk), &other, sizeof(other));
        return other;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint8_t *place;
        uint64_t old;
    } edits[MAX_EDITS];
    size_t count = 0;
    struct cursor input = cursor_over(data, size);
    const struct walk *walk = &walks[cursor_u8(&input) % ARRAY_SIZE(walks)];
    while (count < MAX_EDITS && cursor_remaining(&input)) {
        uint8_t *place = find_word(take_word(&input, walk));
        if (place) {
            edits[count].place = place;
            memcpy(&edits[count].old, place, sizeof(uint64_t));
            memcpy(place, &(uint64_t){take_value(&input, walk, edits[count].old)},
                   sizeof(uint64_t));
            count++;
        }
    }
    guest.is_forged = count > 1;
    walk->run();
    while (count-- > 0) {
        memcpy(edits[count].place, &edits[count].old, sizeof(uint64_t));
    }
    return 0;
}
