/*
 * Random edits to a small tangle of page tables, in which any frame may be a table, code and data
 * at once. Whenever the VM could run, what it can reach is compared with a fresh walk.
 */
#include "../../cpu/differential/random.h"
#include "base/alloc.h"
#include "machine/cpu/soft/code_cache.h"
#include "rig.h"

#include <stdlib.h>
#include <string.h>

#define SEED_COUNT 8
#define STEP_COUNT 6000

/* The last large page is cut short by the end of RAM. */
#define RAM_SIZE (7 * MIB)
#define FRAME_COUNT (RAM_SIZE / GUEST_PAGE_SIZE)
#define FIRST_ROOT 10
#define ROOT_COUNT (VM_SPACE_COUNT + 3)
#define BUSY_ROOT_COUNT 3
#define SLOT_COUNT 3
#define ADDRESS_COUNT (SLOT_COUNT * SLOT_COUNT * SLOT_COUNT * SLOT_COUNT)
#define FRAMES_PER_LEVEL 4
#define PROBES_PER_RUN 3

static const unsigned slots[SLOT_COUNT] = {0, 1, 255};

/* What entries of each level usually point at. Some lie where `slots` lead in a large page. */
static const unsigned usual_frames[PAGING_LEVELS][FRAMES_PER_LEVEL] = {
    {1, 513, 1024, 1700},
    {0, 40, 41, 767},
    {50, 51, 52, 255},
    {60, 61, 62, 1537},
};

struct fetched_page {
    const uint8_t *page;
    uint64_t content[SLOT_COUNT];
};

struct trial {
    struct rig rig;
    struct random random;
    struct fetched_page code[VM_SPACE_COUNT][ADDRESS_COUNT];
    bool was_writable[FRAME_COUNT]; /* in the VM, since the last collection */
    unsigned stores_in_vm;
    unsigned code_checks;
    unsigned large_pages;
};

static unsigned below(struct trial *trial, unsigned limit)
{
    return random_below(&trial->random, limit);
}

static gva_t address_of(unsigned index)
{
    gva_t address = 0;
    for (unsigned level = 0; level < PAGING_LEVELS; level++, index /= SLOT_COUNT) {
        address = address << PAGING_INDEX_BITS | slots[index % SLOT_COUNT];
    }
    return address * GUEST_PAGE_SIZE;
}

static unsigned any_slot_offset(struct trial *trial)
{
    return slots[below(trial, SLOT_COUNT)] * sizeof(uint64_t);
}

static gva_t any_address(struct trial *trial)
{
    gva_t page = address_of(below(trial, ADDRESS_COUNT));
    return page + any_slot_offset(trial);
}

/* A table of that level, or for 0 a page of data. */
static gpa_t frame_for(struct trial *trial, unsigned level)
{
    if (level == PAGING_LEVELS) {
        unsigned count = below(trial, 3) ? BUSY_ROOT_COUNT : ROOT_COUNT;
        return (FIRST_ROOT + below(trial, count)) * GUEST_PAGE_SIZE;
    }
    return usual_frames[level][below(trial, FRAMES_PER_LEVEL)] * GUEST_PAGE_SIZE;
}

static uint64_t any_bit(struct trial *trial)
{
    static const uint64_t bits[] = {
        PTE_PRESENT, PTE_USER,   PTE_ACCESSED,   PTE_ACCESSED, PTE_WRITABLE, PTE_DIRTY, PTE_DIRTY,
        PTE_LARGE,   PTE_GLOBAL, PTE_NO_EXECUTE, BIT(9),       BIT(31),      BIT(51),
    };
    return bits[below(trial, ARRAY_SIZE(bits))];
}

static uint64_t entry_for(struct trial *trial, unsigned level)
{
    uint64_t entry =
        frame_for(trial, below(trial, 8) ? level - 1 : below(trial, PAGING_LEVELS + 1));
    if ((level == 2 || level == 3) && !below(trial, 5)) {
        entry = (level == 2 ? below(trial, 5) * VM_LARGE_PAGE_SIZE : 0) | PTE_LARGE;
        entry |= below(trial, 2) * PTE_LARGE_PAT;
    }
    return (entry | USER_PAGE) ^ (below(trial, 5) ? 0 : any_bit(trial));
}

/* The oracle: the page that ring 3 reaches with no fault, and no bit to set. */
static uint8_t *walk_afresh(const struct trial *trial, gva_t address, enum access access)
{
    const struct cpu *cpu = trial->rig.cpu;
    struct walk walk;
    if (paging_walk(cpu, cpu->cr3, address, &walk) != WALK_MAPPED ||
        !paging_permits(cpu, &walk, access, PRIVILEGE_USER)) {
        return NULL;
    }
    uint64_t everywhere = PTE_ACCESSED;
    for (unsigned i = 0; i < walk.depth; i++) {
        everywhere &= *walk.entries[i];
    }
    bool needs_dirtying = access == ACCESS_WRITE && !(*walk.entries[walk.depth - 1] & PTE_DIRTY);
    return everywhere && !needs_dirtying ? ram_at(cpu->ram, page_start(walk.physical), 1) : NULL;
}

static void edit_table(struct trial *trial)
{
    unsigned level = 1 + below(trial, PAGING_LEVELS);
    gpa_t address = frame_for(trial, level);
    address += any_slot_offset(trial);
    uint64_t entry =
        below(trial, 6) ? entry_for(trial, level) : rig_load(&trial->rig, address) ^ any_bit(trial);
    if (below(trial, 4)) {
        rig_store(&trial->rig, address, entry);
    } else {
        assert_true(cpu_write_physical(trial->rig.cpu, address, &entry, sizeof(entry)));
    }
}

/* Sets accessed and dirty bits, and makes the TLB guard tables and code. */
static void access_in_soft(struct trial *trial)
{
    static const enum access kinds[] = {ACCESS_READ, ACCESS_WRITE, ACCESS_WRITE, ACCESS_EXECUTE};
    struct cpu *cpu = trial->rig.cpu;
    enum access access = kinds[below(trial, ARRAY_SIZE(kinds))];
    gva_t address = any_address(trial);
    struct walk walk;
    if (paging_walk(cpu, cpu->cr3, address, &walk) != WALK_MAPPED ||
        !paging_permits(cpu, &walk, access, PRIVILEGE_USER) || walk.physical >= RAM_SIZE) {
        return;
    }
    uint64_t value = entry_for(trial, 1);
    if (access == ACCESS_READ) {
        mmu_read(cpu, address, &value, sizeof(value), PRIVILEGE_USER);
    } else if (access == ACCESS_WRITE) {
        mmu_write(cpu, address, &value, sizeof(value), PRIVILEGE_USER);
    } else {
        code_cache_key(cpu->mmu->tlb.context, ram_at(cpu->ram, walk.physical, 1), address, false);
    }
}

static void check_collection(struct trial *trial)
{
    uint64_t pages[FRAME_COUNT / 64] = {0};
    cpu_collect_written_pages(trial->rig.cpu, pages);
    for (unsigned frame = 0; frame < FRAME_COUNT; frame++) {
        assert_true(!trial->was_writable[frame] || (pages[frame / 64] & BIT(frame % 64)));
        trial->was_writable[frame] = false;
    }
}

static struct fetched_page describe_code(const uint8_t *page)
{
    struct fetched_page fetched = {.page = page};
    for (unsigned i = 0; page && i < SLOT_COUNT; i++) {
        fetched.content[i] = ((const uint64_t *)page)[slots[i]];
    }
    return fetched;
}

static void check_code(struct trial *trial)
{
    for (unsigned i = 0; i < ADDRESS_COUNT; i++) {
        const struct fetched_page *then = &trial->code[trial->rig.space][i];
        if (then->page) {
            struct fetched_page now =
                describe_code(walk_afresh(trial, address_of(i), ACCESS_EXECUTE));
            assert_memory_equal(&now, then, sizeof(now));
            trial->code_checks++;
        }
    }
}

static void fetch(struct trial *trial)
{
    unsigned index = below(trial, ADDRESS_COUNT);
    const uint8_t *page = mirror_fetch(trial->rig.mirror, address_of(index));
    assert_ptr_equal(page, walk_afresh(trial, address_of(index), ACCESS_EXECUTE));
    if (page) {
        trial->code[trial->rig.space][index] = describe_code(page);
    }
}

static void extend(struct trial *trial)
{
    gva_t address = any_address(trial);
    enum access access = below(trial, 2) ? ACCESS_READ : ACCESS_WRITE;
    bool succeeds = mirror_extend(trial->rig.mirror, address, access);
    const uint8_t *page = walk_afresh(trial, address, access);
    bool is_refused = !page || (access == ACCESS_WRITE &&
                                frame_is_guarded(tlb_frame(&trial->rig.cpu->mmu->tlb, page)));
    assert_int_equal(succeeds, !is_refused);
}

static void check_mappings(struct trial *trial)
{
    const struct cpu *cpu = trial->rig.cpu;
    for (unsigned i = 0; i < ADDRESS_COUNT; i++) {
        gva_t address = address_of(i);
        struct vm_mapping mapping = rig_mapping(&trial->rig, address);
        if (!mapping.size) {
            continue;
        }
        gpa_t frame = mapping.frame + address % mapping.size;
        const uint8_t *page =
            walk_afresh(trial, address, mapping.is_writable ? ACCESS_WRITE : ACCESS_READ);
        assert_ptr_equal(page, cpu->ram->bytes + frame);
        trial->large_pages += mapping.size == VM_LARGE_PAGE_SIZE;
        for (uint64_t at = 0; mapping.is_writable && at < mapping.size; at += GUEST_PAGE_SIZE) {
            const struct frame *lent =
                tlb_frame(&cpu->mmu->tlb, cpu->ram->bytes + mapping.frame + at);
            assert_false(frame_is_guarded(lent));
            trial->was_writable[lent - cpu->mmu->tlb.frames] = true;
        }
    }
}

static void probe(struct trial *trial)
{
    gva_t address = any_address(trial);
    struct vm_mapping mapping = rig_mapping(&trial->rig, address);
    bool stores = below(trial, 2);
    uint64_t value = entry_for(trial, 1 + below(trial, PAGING_LEVELS));
    bool succeeds = stores ? rig_store_in_vm(&trial->rig, address, value)
                           : rig_load_in_vm(&trial->rig, address, &value);
    assert_int_equal(succeeds, mapping.size && (!stores || mapping.is_writable));
    if (succeeds) {
        const uint8_t *page = walk_afresh(trial, address, stores ? ACCESS_WRITE : ACCESS_READ);
        assert_non_null(page);
        assert_memory_equal(page + page_offset(address), &value, sizeof(value));
        trial->stores_in_vm += stores;
    }
}

static void run_in_vm(struct trial *trial)
{
    struct rig *rig = &trial->rig;
    rig->space = mirror_select(rig->mirror);
    if (mirror_take_code_change(rig->mirror)) {
        memset(trial->code[rig->space], 0, sizeof(trial->code[rig->space]));
    }
    for (unsigned count = below(trial, 4); count; count--) {
        (below(trial, 4) ? extend : fetch)(trial);
    }
    mirror_update(rig->mirror);
    check_mappings(trial);
    for (unsigned i = 0; i < PROBES_PER_RUN; i++) {
        probe(trial);
    }
    check_mappings(trial);
    check_code(trial);
}

static void upset_cpu(struct trial *trial)
{
    struct cpu *cpu = trial->rig.cpu;
    if (below(trial, 4)) {
        cpu->efer ^= EFER_NXE;
        mmu_paging_changed(cpu);
    } else {
        *(uint64_t *)ram_at(cpu->ram, frame_for(trial, 1), sizeof(uint64_t)) = entry_for(trial, 1);
        cpu_reset(cpu, &(struct cpu_entry){.page_table = cpu->cr3});
    }
}

static void take_step(struct trial *trial)
{
    unsigned percent = below(trial, 100);
    if (percent < 40) {
        edit_table(trial);
    } else if (percent < 55) {
        access_in_soft(trial);
    } else if (percent < 62) {
        rig_switch(&trial->rig, frame_for(trial, PAGING_LEVELS));
    } else if (percent < 65) {
        check_collection(trial);
    } else if (percent < 66) {
        upset_cpu(trial);
    } else {
        run_in_vm(trial);
    }
}

static void test_the_vm_reaches_only_what_a_walk_does(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= SEED_COUNT; seed++) {
        struct trial *trial = alloc_zeroed(sizeof(*trial));
        trial->random = random_for_case(seed, 0);
        rig_start(&trial->rig, RAM_SIZE, FIRST_ROOT * GUEST_PAGE_SIZE);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            take_step(trial);
        }
        print_message("seed %u: %u stores in the VM, %u checks of code, %u of large pages\n", seed,
                      trial->stores_in_vm, trial->code_checks, trial->large_pages);
        assert_true(trial->stores_in_vm && trial->code_checks && trial->large_pages);
        rig_release(&trial->rig);
        free(trial);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_vm_reaches_only_what_a_walk_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
