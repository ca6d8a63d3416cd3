#include "machine/kvm/kvm.h"

#include "machine/cpu/emulate/descriptor.h"
#include "machine/cpu/paging.h"

#include <string.h>

#define ROUNDS 4000
#define BRANCHES_PER_ROUND 3
#define USER_SELECTOR 3

/* The pages of the test's RAM. The last-level table maps the same addresses. */
enum page {
    PAGE_ROOT,
    PAGE_LAST_TABLE = PAGING_LEVELS - 1,
    PAGE_CODE,
    PAGE_DATA,
    PAGE_SPARE,
    PAGE_COUNT,
};

extern const uint8_t kvm_self_test_program[];
extern const uint8_t kvm_self_test_program_end[];

struct subject {
    struct ram ram;
    struct cpu *cpu;
};

static gpa_t address_of(enum page page)
{
    return page * GUEST_PAGE_SIZE;
}

static void map(struct cpu *cpu, enum page table, unsigned slot, enum page page)
{
    uint64_t entry =
        address_of(page) | PTE_PRESENT | PTE_WRITABLE | PTE_USER | PTE_ACCESSED | PTE_DIRTY;
    cpu_write_physical(cpu, address_of(table) + slot * sizeof(entry), &entry, sizeof(entry));
}

static void start(struct cpu *cpu)
{
    for (enum page table = PAGE_ROOT; table < PAGE_LAST_TABLE; table++) {
        map(cpu, table, 0, table + 1);
    }
    map(cpu, PAGE_LAST_TABLE, PAGE_CODE, PAGE_CODE);
    map(cpu, PAGE_LAST_TABLE, PAGE_DATA, PAGE_DATA);
    cpu_write_physical(cpu, address_of(PAGE_CODE), kvm_self_test_program,
                       (uintptr_t)kvm_self_test_program_end - (uintptr_t)kvm_self_test_program);
    cpu_reset(cpu, &(struct cpu_entry){.rip = address_of(PAGE_CODE),
                                       .rsp = address_of(PAGE_DATA) + GUEST_PAGE_SIZE / 2,
                                       .rsi = ROUNDS,
                                       .page_table = address_of(PAGE_ROOT)});
    cpu->cpl = 3;
    cpu->segments[SEG_CS] = descriptor_flat_code(USER_SELECTOR, 3, SEGMENT_LONG);
    cpu->segments[SEG_FS].base = address_of(PAGE_DATA);
    cpu->gpr[RDI] = address_of(PAGE_DATA);
    cpu->cr4 |= CR4_OSFXSR | CR4_OSXSAVE;
    cpu->xcr0 |= XCR0_SSE | XCR0_AVX;
}

/* Half way, the data moves to another page. With no IDT, the final fault shuts the CPU down. */
static void run(struct cpu *cpu)
{
    start(cpu);
    cpu_run(cpu, (struct position){ROUNDS * BRANCHES_PER_ROUND / 2, 0});
    map(cpu, PAGE_LAST_TABLE, PAGE_DATA, PAGE_SPARE);
    cpu_run(cpu, (struct position){2 * ROUNDS * BRANCHES_PER_ROUND, 0});
}

static struct error *subject_init(struct subject *subject, struct cpu_model model)
{
    struct error *error = ram_create(&subject->ram, address_of(PAGE_COUNT));
    return error ? error
                 : cpu_create(&subject->ram, &(struct cpu_board){0}, model,
                              (struct cpu_tuning){.code_cache_bytes = 1}, &subject->cpu);
}

static void subject_release(struct subject *subject)
{
    cpu_destroy(subject->cpu);
    ram_destroy(&subject->ram);
}

static struct error *compare(const struct subject *soft, const struct subject *kvm)
{
    const char *problem = NULL;
    if (cpu_statistics(kvm->cpu).kvm_branches == 0) {
        problem = "ran none of it";
    } else if (!position_equal(soft->cpu->position, kvm->cpu->position) ||
               cpu_digest(soft->cpu) != cpu_digest(kvm->cpu)) {
        problem = "gave other registers than the soft engine";
    } else if (memcmp(soft->ram.bytes, kvm->ram.bytes, soft->ram.size) != 0) {
        problem = "left other memory than the soft engine";
    }
    return problem ? error_new(ERROR_FAILED, "KVM failed the self-test: it %s", problem) : NULL;
}

static struct error *test(struct cpu_model model, uint64_t address_seed, bool host_tears_stores)
{
    struct subject soft = {0};
    struct subject kvm = {0};
    struct error *error = subject_init(&kvm, model);
    if (!error) {
        error = kvm_create(kvm.cpu, (struct kvm_settings){address_seed, SWITCH_SEED_ALWAYS},
                           host_tears_stores, &kvm.cpu->kvm);
    }
    if (!error) {
        error = subject_init(&soft, model);
    }
    if (!error) {
        run(soft.cpu);
        run(kvm.cpu);
        error = compare(&soft, &kvm);
    }
    subject_release(&soft);
    subject_release(&kvm);
    return error;
}

struct error *kvm_self_test(struct cpu_model model, uint64_t address_seed, bool *host_tears_stores)
{
    struct error *error = test(model, address_seed, false);
    *host_tears_stores = error != NULL;
    if (error) {
        error_free(error);
        error = test(model, address_seed, true);
    }
    return error;
}
