/*
 * damage_pages RECORDING POSITION PRIVATE_FRAME INHERITED_FRAME PIPED_FRAME
 *
 * Damages the memory of a guest that runs page_census, in one way after another. For each it prints
 * how many pages the search for free pages, or for those of "public", has gained and lost, and
 * whether it reported damage. The guest never runs again, so its memory may be written.
 */
#include "analyzers/linux/boots.h"
#include "analyzers/linux/pages/free_pages.h"
#include "analyzers/linux/pages/own_pages.h"
#include "replayer/checkpoints.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EDITS 8
#define LIST_HEAD_SIZE 16
#define ENTRY_ADDRESS (BIT(52) - GUEST_PAGE_SIZE)
#define ENTRY_PRESENT 1
#define USER_TABLE_FLAGS 7
#define WILD_POINTER UINT64_C(0xdead000000000100)

struct guest {
    struct replay *replay;
    struct kernel *kernel;
    struct system *system;
    struct page_set (*search)(const struct guest *guest);
    struct page_set truth;
    struct {
        uint8_t *place;
        uint64_t old;
        size_t size;
    } edits[MAX_EDITS];
    size_t edit_count;
};

static void require(struct error *error)
{
    if (error) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
}

static struct member member(const struct guest *guest, const char *path)
{
    struct member found;
    require(types_find_members(kernel_types(guest->kernel), &path, 1, &found));
    return found;
}

static uint64_t get(const struct guest *guest, gva_t structure, const char *path)
{
    return kernel_get_member(guest->kernel, structure, member(guest, path));
}

static gva_t variable(const struct guest *guest, const char *name)
{
    return kernel_read_pointer(guest->kernel, kernel_symbol(guest->kernel, name));
}

static gva_t page_of(const struct guest *guest, uint64_t frame)
{
    return variable(guest, "vmemmap_base") +
           frame * types_find_size(kernel_types(guest->kernel), "page");
}

static void poke(struct guest *guest, gva_t address, uint64_t value, size_t size)
{
    struct guest_registers registers;
    replay_get_registers(guest->replay, &registers);
    uint8_t *place = (uint8_t *)replay_peek(guest->replay, registers.cr3, address);
    assert(place && guest->edit_count < MAX_EDITS);
    guest->edits[guest->edit_count].place = place;
    guest->edits[guest->edit_count].size = size;
    memcpy(&guest->edits[guest->edit_count++].old, place, size);
    memcpy(place, &value, size);
}

static void set(struct guest *guest, gva_t structure, const char *path, uint64_t value)
{
    struct member place = member(guest, path);
    poke(guest, structure + place.offset, value, place.size);
}

/* Searches, and undoes the edits. */
static void judge(struct guest *guest, const char *name)
{
    uint64_t damage = kernel_damage_count(guest->kernel);
    struct page_set found = guest->search(guest);
    uint64_t gained = 0;
    uint64_t lost = 0;
    for (uint64_t frame = 0; frame < guest->truth.limit; frame++) {
        gained += page_set_has(&found, frame) && !page_set_has(&guest->truth, frame);
        lost += !page_set_has(&found, frame) && page_set_has(&guest->truth, frame);
    }
    page_set_free(&found);
    printf("%s: %" PRIu64 " %" PRIu64 " %d\n", name, gained, lost,
           kernel_damage_count(guest->kernel) != damage);
    while (guest->edit_count > 0) {
        guest->edit_count--;
        memcpy(guest->edits[guest->edit_count].place, &guest->edits[guest->edit_count].old,
               guest->edits[guest->edit_count].size);
    }
}

static struct page_set search_free(const struct guest *guest)
{
    struct page_set pages;
    require(free_pages_find(guest->kernel, &pages));
    return pages;
}

static bool is_public(void *context, const struct process *process)
{
    (void)context;
    return strcmp(process->name, "public") == 0;
}

static struct page_set search_own(const struct guest *guest)
{
    struct page_set pages;
    require(own_pages_find(guest->system, is_public, NULL, &pages));
    return pages;
}

/* `head` is a list of single pages, which has some. */
static void damage_list(struct guest *guest, gva_t head, gva_t owner, const char *counter,
                        uint64_t used_frame)
{
    gva_t first = get(guest, head, "list_head.next");
    gva_t first_page = first - member(guest, "page.lru").offset;
    set(guest, first, "list_head.next", first);
    judge(guest, "a loop");
    set(guest, first, "list_head.next", WILD_POINTER);
    judge(guest, "a wild pointer");
    set(guest, owner, counter, get(guest, owner, counter) + 1);
    judge(guest, "a wrong count");

    gva_t page = page_of(guest, used_frame);
    gva_t link = page + member(guest, "page.lru").offset;
    set(guest, link, "list_head.next", first);
    set(guest, link, "list_head.prev", head);
    set(guest, head, "list_head.next", link);
    set(guest, first, "list_head.prev", link);
    set(guest, page, "page._mapcount", get(guest, first_page, "page._mapcount"));
    set(guest, page, "page.private", 0);
    set(guest, owner, counter, get(guest, owner, counter) + 1);
    judge(guest, "a page in use on the list");
}

static bool is_empty(const struct guest *guest, gva_t head)
{
    return get(guest, head, "list_head.next") == head;
}

static gva_t first_list_in_use(const struct guest *guest, gva_t owner, const char *path)
{
    struct member lists = member(guest, path);
    gva_t head = owner + lists.offset;
    while (is_empty(guest, head)) {
        head += LIST_HEAD_SIZE;
        assert(head < owner + lists.offset + lists.size);
    }
    return head;
}

static void damage_allocator(struct guest *guest, uint64_t used_frame)
{
    const struct types *types = kernel_types(guest->kernel);
    gva_t zone = variable(guest, "node_data") + member(guest, "pglist_data.node_zones").offset +
                 types_find_size(types, "zone"); /* the second, DMA32 */
    gva_t area = zone + member(guest, "zone.free_area").offset;
    while (get(guest, area, "free_area.nr_free") == 0) {
        area += types_find_size(types, "free_area");
    }
    damage_list(guest, first_list_in_use(guest, area, "free_area.free_list"), area,
                "free_area.nr_free", used_frame);
    gva_t cache = kernel_per_cpu_base(guest->kernel) + get(guest, zone, "zone.per_cpu_pageset");
    damage_list(guest, first_list_in_use(guest, cache, "per_cpu_pages.lists"), cache,
                "per_cpu_pages.count", used_frame);
}

static struct process first_public(const struct guest *guest)
{
    size_t count;
    struct process *processes = process_list(guest->system, &count);
    size_t i = 0;
    while (i < count && !(is_public(NULL, &processes[i]) &&
                          get(guest, processes[i].mm, "mm_struct.mm_users") == 1)) {
        i++;
    }
    assert(i < count);
    struct process found = processes[i];
    free(processes);
    return found;
}

/* The first one that `table` leads to. */
static gva_t table_below(const struct guest *guest, gva_t table)
{
    gva_t entry = table;
    while (!(kernel_read_pointer(guest->kernel, entry) & ENTRY_PRESENT)) {
        entry += sizeof(gva_t);
    }
    return variable(guest, "page_offset_base") +
           (kernel_read_pointer(guest->kernel, entry) & ENTRY_ADDRESS);
}

static void damage_processes(struct guest *guest, uint64_t private, uint64_t inherited,
                             uint64_t piped)
{
    struct process process = first_public(guest);
    gva_t top = get(guest, process.mm, "mm_struct.pgd");
    gva_t middle = table_below(guest, top);
    gva_t last = table_below(guest, table_below(guest, middle));
    gva_t spare_entry = last + GUEST_PAGE_SIZE - sizeof(gva_t);
    assert(kernel_read_pointer(guest->kernel, spare_entry) == 0);

    poke(guest, spare_entry, private * GUEST_PAGE_SIZE | USER_TABLE_FLAGS, sizeof(gva_t));
    judge(guest, "an entry for another's page");
    poke(guest, spare_entry, piped * GUEST_PAGE_SIZE | USER_TABLE_FLAGS, sizeof(gva_t));
    judge(guest, "an entry for a page in a pipe");
    set(guest, page_of(guest, inherited), "page._refcount", 2);
    set(guest, page_of(guest, inherited), "page._mapcount", 1);
    judge(guest, "counts that leave others out");
    poke(guest, middle + sizeof(gva_t), kernel_read_pointer(guest->kernel, top), sizeof(gva_t));
    judge(guest, "a loop of page tables");
    set(guest, process.mm, "mm_struct.mm_users", 2);
    judge(guest, "a hidden user");
    set(guest, process.leader, "task_struct.tasks.next",
        process.leader + member(guest, "task_struct.tasks").offset);
    judge(guest, "a loop of processes");
}

static void displace_array(struct guest *guest)
{
    poke(guest, kernel_symbol(guest->kernel, "vmemmap_base"), page_of(guest, 16), sizeof(gva_t));
    judge(guest, "a displaced array of pages");
}

static void choose_search(struct guest *guest, struct page_set (*search)(const struct guest *guest))
{
    page_set_free(&guest->truth);
    guest->search = search;
    guest->truth = search(guest);
}

static void ignore_damage(void *context)
{
    (void)context;
}

int main(int count, char **arguments)
{
    assert(count == 6);
    char *steps;
    struct position position = {.branches = strtoull(arguments[2], &steps, 10)};
    position.steps = strtoull(steps, NULL, 10);
    uint64_t private = strtoull(arguments[3], NULL, 10);

    struct guest guest = {0};
    require(replay_open(arguments[1], &(struct replay_options){0}, &guest.replay));
    require(replay_enable_checkpoints(guest.replay, &(struct checkpoint_options){0}));
    require(replay_seek(guest.replay, (struct replay_target){TARGET_POSITION, position, 0}));
    require(boots_open_kernel(guest.replay, NULL, ignore_damage, NULL, &guest.kernel));
    require(replay_finish_checkpoints(guest.replay));
    require(system_open(guest.kernel, &guest.system));

    choose_search(&guest, search_free);
    displace_array(&guest);
    damage_allocator(&guest, private);
    choose_search(&guest, search_own);
    displace_array(&guest);
    damage_processes(&guest, private, strtoull(arguments[4], NULL, 10),
                     strtoull(arguments[5], NULL, 10));

    page_set_free(&guest.truth);
    system_close(guest.system);
    kernel_close(guest.kernel);
    replay_close(guest.replay);
    return EXIT_SUCCESS;
}
