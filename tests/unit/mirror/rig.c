#include "rig.h"

#include "machine/kvm/mirror_state.h"
#include "machine/kvm/vm_tables.h"

#include <string.h>

#define KERNEL_MAP UINT64_C(0xffff800000000000)
#define KERNEL_PAGE (USER_PAGE & ~PTE_USER)
#define KERNEL_SLOT (PAGING_ENTRIES / 2)

__asm__(".pushsection .rodata\n"
        "probe_load:  mov (%rdi), %rax; jmp *%rsi\n"
        "probe_store: mov %rax, (%rdi); jmp *%rsi\n"
        "probe_end:\n"
        ".popsection");
extern const uint8_t probe_load[], probe_store[], probe_end[];

static void start_mirror(struct rig *rig)
{
    struct error *error = vm_create(&rig->ram, 1, &rig->vm);
    if (error) {
        print_message("following the tables instead of running a VM: %s\n", error->message);
        error_free(error);
        rig->vm = NULL;
        assert_null(ram_create(&rig->table_memory, TABLES_SIZE));
        rig->tables = page_tables_create(&rig->ram, rig->table_memory.bytes, 0);
        rig->mirror = mirror_create_for_tables(rig->cpu, rig->tables);
        return;
    }
    rig->tables = vm_page_tables(rig->vm);
    size_t size = (uintptr_t)probe_end - (uintptr_t)probe_load;
    memcpy(vm_map_private(rig->vm, 0, GUEST_PAGE_SIZE, VM_EXECUTABLE), probe_load, size);
    rig->mirror = mirror_create(rig->cpu, rig->vm);
}

static void write_physical(struct rig *rig, gpa_t address, uint64_t value)
{
    assert_true(cpu_write_physical(rig->cpu, address, &value, sizeof(value)));
}

void rig_start(struct rig *rig, uint64_t ram_size, gpa_t root)
{
    *rig = (struct rig){0};
    assert_null(ram_create(&rig->ram, ram_size));
    assert_null(cpu_create(&rig->ram, &(struct cpu_board){0}, (struct cpu_model){0},
                           (struct cpu_tuning){.code_cache_bytes = MIB}, &rig->cpu));
    cpu_reset(rig->cpu, &(struct cpu_entry){.page_table = root});
    rig->cpu->efer |= EFER_NXE;
    write_physical(rig, RIG_KERNEL_TABLE, KERNEL_PAGE | PTE_LARGE);
    start_mirror(rig);
    rig_switch(rig, root);
}

void rig_release(struct rig *rig)
{
    mirror_destroy(rig->mirror);
    if (rig->vm) {
        vm_destroy(rig->vm);
    } else {
        page_tables_destroy(rig->tables);
        ram_destroy(&rig->table_memory);
    }
    cpu_destroy(rig->cpu);
    ram_destroy(&rig->ram);
}

void rig_switch(struct rig *rig, gpa_t root)
{
    gpa_t kernel_entry = root + KERNEL_SLOT * sizeof(uint64_t);
    if (!rig_load(rig, kernel_entry)) {
        write_physical(rig, kernel_entry, RIG_KERNEL_TABLE | KERNEL_PAGE);
    }
    rig->cpu->cr3 = root;
    mmu_paging_changed(rig->cpu);
    rig->space = mirror_select(rig->mirror);
}

void rig_store(struct rig *rig, gpa_t address, uint64_t value)
{
    mmu_write(rig->cpu, KERNEL_MAP + address, &value, sizeof(value), PRIVILEGE_KERNEL);
}

uint64_t rig_load(const struct rig *rig, gpa_t address)
{
    return *(const uint64_t *)ram_at(&rig->ram, address, sizeof(uint64_t));
}

struct vm_mapping rig_mapping(const struct rig *rig, gva_t address)
{
    return page_tables_read(rig->tables, rig->space, address);
}

static bool follow_tables(struct rig *rig, bool stores, gva_t address, uint64_t *value)
{
    struct vm_mapping mapping = rig_mapping(rig, address);
    if (!mapping.size || (stores && !mapping.is_writable)) {
        return false;
    }
    uint8_t *host = ram_at(&rig->ram, mapping.frame + address % mapping.size, sizeof(*value));
    memcpy(stores ? host : (void *)value, stores ? (void *)value : host, sizeof(*value));
    return true;
}

static bool probe(struct rig *rig, bool stores, gva_t address, uint64_t *value)
{
    if (!rig->vm) {
        return follow_tables(rig, stores, address, value);
    }
    struct vm_context *context = vm_context(rig->vm);
    context->rip =
        vm_region(rig->vm) + (stores ? (uintptr_t)probe_store - (uintptr_t)probe_load : 0);
    context->gpr[RAX] = *value;
    context->gpr[RDI] = address;
    context->gpr[RSI] = vm_yield_address(rig->vm);
    struct vm_exit exit = vm_run(rig->vm, rig->space);
    if (exit.kind != VM_YIELDED) {
        assert_int_equal(exit.kind, VM_FAULTED);
        assert_int_equal(exit.vector, VECTOR_PF);
        assert_int_equal(exit.address, address);
        return false;
    }
    *value = context->gpr[RAX];
    return true;
}

bool rig_load_in_vm(struct rig *rig, gva_t address, uint64_t *value)
{
    *value = 0;
    return probe(rig, false, address, value);
}

bool rig_store_in_vm(struct rig *rig, gva_t address, uint64_t value)
{
    return probe(rig, true, address, &value);
}
