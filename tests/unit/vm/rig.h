/* A VM with the programs of programs.S at the start of its region. */
#pragma once

#include "machine/kvm/page_tables.h"

typedef const uint8_t program_code[];
extern program_code program_yield, program_change_all, program_load, program_store, program_add,
    program_store_vector, program_load_segments, program_push, program_jump, program_divide,
    program_divide_floats, program_undefined, program_halt, program_wait, program_sum;

struct rig {
    struct ram ram;
    struct vm *vm;
    struct page_tables *tables;
    struct vm_context *context;
    unsigned space;
};

/* Destroy it even after an error. */
struct error *rig_create(struct rig *rig, uint64_t ram_size, uint64_t seed) MUST_CHECK;
void rig_destroy(struct rig *rig);

gva_t rig_address_of(const struct rig *rig, const uint8_t *program);

/* Runs a program in the rig's space, with `address` in rdi. */
struct vm_exit rig_run(struct rig *rig, const uint8_t *program, gva_t address);

/* Maps a page in the rig's space, and aborts if the tables run out. */
void rig_map(struct rig *rig, gva_t address, gpa_t frame, uint64_t size, bool is_writable);
