#include "rig.h"

#include <stdlib.h>
#include <string.h>

extern program_code program_first, program_last;

struct error *rig_create(struct rig *rig, uint64_t ram_size, uint64_t seed)
{
    *rig = (struct rig){0};
    struct error *error = ram_create(&rig->ram, ram_size);
    if (!error) {
        error = vm_create(&rig->ram, seed, &rig->vm);
    }
    if (error) {
        return error;
    }
    rig->tables = vm_page_tables(rig->vm);
    rig->context = vm_context(rig->vm);
    size_t size = (uintptr_t)program_last - (uintptr_t)program_first;
    memcpy(vm_map_private(rig->vm, 0, size, VM_EXECUTABLE), program_first, size);
    return NULL;
}

void rig_destroy(struct rig *rig)
{
    vm_destroy(rig->vm);
    ram_destroy(&rig->ram);
}

gva_t rig_address_of(const struct rig *rig, const uint8_t *program)
{
    return vm_region(rig->vm) + ((uintptr_t)program - (uintptr_t)program_first);
}

struct vm_exit rig_run(struct rig *rig, const uint8_t *program, gva_t address)
{
    rig->context->rip = rig_address_of(rig, program);
    rig->context->gpr[RDI] = address;
    rig->context->gpr[R15] = vm_yield_address(rig->vm);
    return vm_run(rig->vm, rig->space);
}

void rig_map(struct rig *rig, gva_t address, gpa_t frame, uint64_t size, bool is_writable)
{
    struct vm_mapping mapping = {.frame = frame, .size = size, .is_writable = is_writable};
    if (!page_tables_map(rig->tables, rig->space, address, mapping)) {
        abort();
    }
}
