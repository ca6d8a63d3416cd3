/* The CPU's life cycle, and what the board and observers may do to it between runs. */
#include "machine/cpu/emulate/emulate.h"
#include "machine/cpu/fpu/fpu.h"
#include "machine/cpu/mmu_engine.h"
#include "machine/cpu/observers.h"
#include "machine/cpu/soft/engine.h"
#include "machine/direct/direct.h"
#include "machine/kvm/kvm.h"

#include <string.h>
#include <xxhash.h>

struct error *cpu_create(struct ram *ram, const struct cpu_board *board, struct cpu_model model,
                         struct cpu_tuning tuning, struct cpu **cpu)
{
    struct error *error = cpu_model_check_host(model);
    if (!error) {
        error = engine_create(ram, model, tuning, cpu);
    }
    if (error) {
        return error;
    }
    (*cpu)->board = *board;
    (*cpu)->observers = observers_create();
    return NULL;
}

void cpu_destroy(struct cpu *cpu)
{
    if (cpu) {
        direct_destroy(cpu->direct);
        kvm_destroy(cpu->kvm);
        observers_destroy(cpu->observers);
        engine_destroy(cpu);
    }
}

void cpu_reset(struct cpu *cpu, const struct cpu_entry *entry)
{
    engine_flush(cpu);
    tlb_reset(&cpu->mmu->tlb);
    emulate_reset(cpu, entry);
    fpu_reset(&cpu->fpu);
    cpu->halted = false;
    cpu->shut_down = false;
    cpu->interrupt_line = false;
    cpu->nmi_pending = false;
    cpu->nmi_blocked = false;
    cpu->interrupt_shadow = false;
    cpu->debug_shadow = false;
    cpu->pending_debug = 0;
    mmu_paging_changed(cpu);
    mmu_debug_registers_changed(cpu);
}

void cpu_request_exit(struct cpu *cpu)
{
    cpu->exit_requested = true;
}

struct position cpu_position(const struct cpu *cpu)
{
    return cpu->position;
}

void cpu_set_interrupt_line(struct cpu *cpu, bool raised)
{
    cpu->interrupt_line = raised;
}

void cpu_raise_nmi(struct cpu *cpu)
{
    cpu->nmi_pending = true;
}

uint64_t cpu_tsc_offset(const struct cpu *cpu)
{
    return cpu->msrs.tsc_adjust;
}

bool cpu_write_physical(struct cpu *cpu, gpa_t address, const void *data, size_t size)
{
    uint8_t *host = ram_at(cpu->ram, address, size);
    if (!host) {
        return false;
    }
    for (size_t done = 0; done < size;) {
        size_t part = min_u64(size - done, page_remaining(address + done));
        tlb_prepare_write(&cpu->mmu->tlb, host + done, part);
        done += part;
    }
    memmove(host, data, size);
    return true;
}

void cpu_release_memory(struct cpu *cpu, uint64_t offset, uint64_t size)
{
    for (uint64_t done = 0; done < size; done += GUEST_PAGE_SIZE) {
        tlb_prepare_write(&cpu->mmu->tlb, cpu->ram->bytes + offset + done, GUEST_PAGE_SIZE);
    }
}

void cpu_forget_mappings(struct cpu *cpu)
{
    tlb_reset(&cpu->mmu->tlb);
}

void cpu_get_registers(const struct cpu *cpu, struct guest_registers *registers)
{
    /* Hooks call this often, and a compound literal would first clear the whole structure. */
    registers->rip = cpu->rip;
    registers->rflags = cpu->rflags;
    registers->cr0 = cpu->cr0;
    registers->cr2 = cpu->cr2;
    registers->cr3 = cpu->cr3;
    registers->cr4 = cpu->cr4;
    registers->fs_base = cpu->segments[SEG_FS].base;
    registers->gs_base = cpu->segments[SEG_GS].base;
    registers->kernel_gs_base = cpu->msrs.kernel_gs_base;
    registers->syscall_entry = cpu->msrs.lstar;
    registers->idt_base = cpu->idt.base;
    registers->cs = cpu->segments[SEG_CS].selector;
    registers->ss = cpu->segments[SEG_SS].selector;
    registers->cpl = cpu->cpl;
    memcpy(registers->gpr, cpu->gpr, sizeof(registers->gpr));
}

void cpu_get_other_registers(const struct cpu *cpu, struct guest_other_registers *registers)
{
    *registers = (struct guest_other_registers){
        .ds = cpu->segments[SEG_DS].selector,
        .es = cpu->segments[SEG_ES].selector,
        .fs = cpu->segments[SEG_FS].selector,
        .gs = cpu->segments[SEG_GS].selector,
        .cr8 = cpu->board.read_task_priority(cpu->board.context),
        .efer = cpu->efer,
        .xcr0 = cpu->xcr0,
        .gdt_base = cpu->gdt.base,
    };
    fpu_describe(&cpu->fpu, &registers->fpu);
}

/* Recordings hold these digests, so what goes in, and in which order, is part of their format. */
uint64_t cpu_digest(const struct cpu *cpu)
{
    _Static_assert(sizeof(struct segment) == 16, "padding would reach the digest");
    const uint64_t control[] = {
        cpu->rip,       cpu->rflags,      cpu->cr0,       cpu->cr2,      cpu->cr3,
        cpu->cr4,       cpu->efer,        cpu->xcr0,      cpu->dr[0],    cpu->dr[1],
        cpu->dr[2],     cpu->dr[3],       cpu->dr6,       cpu->dr7,      cpu->gdt.base,
        cpu->gdt.limit, cpu->idt.base,    cpu->idt.limit, cpu->ldt.base, cpu->ldt.selector,
        cpu->tr.base,   cpu->tr.selector, cpu->cpl,       cpu->halted,   cpu->nmi_blocked,
    };
    uint64_t digest = XXH3_64bits(cpu->gpr, sizeof(cpu->gpr));
    digest = XXH3_64bits_withSeed(control, sizeof(control), digest);
    digest = XXH3_64bits_withSeed(cpu->segments, sizeof(cpu->segments), digest);
    digest = XXH3_64bits_withSeed(&cpu->msrs, sizeof(cpu->msrs), digest);
    return fpu_digest(&cpu->fpu, digest);
}

bool cpu_peek_translate(const struct cpu *cpu, uint64_t cr3, gva_t address, gpa_t *physical)
{
    struct walk walk;
    if (!is_canonical(address) || paging_walk(cpu, cr3, address, &walk) != WALK_MAPPED) {
        return false;
    }
    *physical = walk.physical;
    return true;
}

const uint8_t *cpu_peek(const struct cpu *cpu, uint64_t cr3, gva_t address)
{
    gpa_t physical;
    return cpu_peek_translate(cpu, cr3, address, &physical) ? ram_at(cpu->ram, physical, 1) : NULL;
}

static void breakpoints_changed(struct cpu *cpu, gva_t address)
{
    engine_breakpoints_changed(cpu, address);
    if (cpu->kvm) {
        kvm_breakpoints_changed(cpu->kvm, address);
    }
}

void cpu_add_breakpoint(struct cpu *cpu, gva_t address)
{
    if (!observers_may_break(cpu->observers, address)) {
        engine_forget(cpu, address);
    }
    observers_add_breakpoint(cpu->observers, address);
    breakpoints_changed(cpu, address);
}

void cpu_remove_breakpoint(struct cpu *cpu, gva_t address)
{
    observers_remove_breakpoint(cpu->observers, address);
    breakpoints_changed(cpu, address);
}

void cpu_add_watchpoint(struct cpu *cpu, gva_t address, uint64_t size, enum access access)
{
    observers_add_watchpoint(cpu->observers, (struct watch_hit){address, size, access});
    tlb_flush(&cpu->mmu->tlb);
}

void cpu_remove_watchpoint(struct cpu *cpu, gva_t address, uint64_t size, enum access access)
{
    observers_remove_watchpoint(cpu->observers, (struct watch_hit){address, size, access});
}

void cpu_watch_privilege(struct cpu *cpu, bool watches)
{
    cpu->observers->privilege_watchers += watches ? 1 : -1;
    cpu->observers->reported_cpl = UNREPORTED_CPL;
}

void cpu_watch_interrupts(struct cpu *cpu, bool watches)
{
    cpu->observers->interrupt_watchers += watches ? 1 : -1;
    cpu->observers->interrupt_reported_at = POSITION_END;
}

size_t cpu_watch_hits(const struct cpu *cpu, const struct watch_hit **hits)
{
    *hits = cpu->observers->hits;
    return cpu->observers->hit_count;
}

struct error *cpu_add_kvm(struct cpu *cpu, struct kvm_settings settings)
{
    bool tears_stores;
    struct error *error = kvm_self_test(cpu->model, settings.address_seed, &tears_stores);
    return error ? error : kvm_create(cpu, settings, tears_stores, &cpu->kvm);
}

struct error *cpu_add_direct(struct cpu *cpu, struct direct_settings settings)
{
    return direct_add(cpu, settings);
}

const struct error *cpu_check_counter(struct cpu *cpu)
{
    return cpu->direct ? direct_check_counter(cpu->direct) : NULL;
}

struct cpu_statistics cpu_statistics(const struct cpu *cpu)
{
    struct cpu_statistics statistics =
        cpu->kvm ? kvm_statistics(cpu->kvm) : (struct cpu_statistics){0};
    if (cpu->direct) {
        direct_add_statistics(cpu->direct, &statistics);
    }
    return statistics;
}

void cpu_kick(struct cpu *cpu)
{
    if (cpu->kvm) {
        kvm_kick(cpu->kvm);
    }
    if (cpu->direct) {
        direct_kick(cpu->direct);
    }
}
