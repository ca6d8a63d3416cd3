/* The run loop: what happens between instructions, and in which order. */
#include "machine/cpu/audit.h"
#include "machine/cpu/dialect.h"
#include "machine/cpu/emulate/deliver.h"
#include "machine/cpu/events.h"
#include "machine/cpu/soft/engine.h"
#include "machine/direct/direct.h"
#include "machine/kvm/kvm.h"

void cpu_count_branch(struct cpu *cpu)
{
    cpu->position = (struct position){cpu->position.branches + 1, 0};
}

void cpu_force_count(struct cpu *cpu)
{
    cpu_count_branch(cpu);
    if (cpu->direct) {
        direct_note_forced_count(cpu->direct);
    }
}

/* See dialect_board(). The instruction may have counted already, or faulted. */
static void count_board_access(struct cpu *cpu)
{
    if (cpu->has_reached_board && cpu->position.steps) {
        cpu_count_branch(cpu);
    }
    cpu->has_reached_board = false;
}

static void count_delivery(struct cpu *cpu)
{
    cpu_count_branch(cpu);
    cpu->halted = false;
    cpu->interrupt_shadow = false;
    cpu->debug_shadow = false;
}

static void take_debug_trap(struct cpu *cpu, uint64_t causes)
{
    cpu->pending_debug = 0;
    deliver_debug(cpu, causes);
    count_delivery(cpu);
}

static void take_fault(struct cpu *cpu)
{
    engine_settle(cpu);
    /* The instruction did not happen, so neither did its accesses. */
    cpu->pending_debug = 0;
    cpu->observers->hit_count = 0;
    if (cpu->kvm) {
        kvm_note_fault(cpu->kvm);
    }
    deliver_fault(cpu, cpu->fault);
    count_delivery(cpu);
}

/* Delivers the most urgent event that is due (SDM volume 3, table 6-2), if there is one. */
static bool take_event(struct cpu *cpu)
{
    if (cpu->pending_debug && !cpu->debug_shadow) {
        take_debug_trap(cpu, cpu->pending_debug);
        return true;
    }
    if (cpu->interrupt_shadow) {
        return false;
    }
    if (events_nmi_is_due(cpu)) {
        cpu->nmi_pending = false;
        deliver_nmi(cpu);
    } else if (events_interrupt_is_due(cpu)) {
        deliver_interrupt(cpu, cpu->board.acknowledge_interrupt(cpu->board.context));
    } else {
        return false;
    }
    count_delivery(cpu);
    return true;
}

static bool take_instruction_breakpoint(struct cpu *cpu)
{
    if (!cpu->mmu->has_instruction_breakpoints || (cpu->rflags & FLAG_RF) || cpu->debug_shadow) {
        return false;
    }
    uint64_t hits = mmu_instruction_breakpoints(cpu);
    if (hits) {
        take_debug_trap(cpu, hits);
    }
    return hits;
}

static bool reaches_breakpoint(struct cpu *cpu)
{
    struct observers *observers = cpu->observers;
    if (!observers_may_break(observers, cpu->rip) ||
        position_equal(observers->reported_at, cpu->position) ||
        !observers_find_breakpoint(observers, cpu->rip)) {
        return false;
    }
    observers->reported_at = cpu->position;
    return true;
}

bool cpu_interrupt_is_due(const struct cpu *cpu)
{
    return (cpu->pending_debug && !cpu->debug_shadow) ||
           (!cpu->interrupt_shadow && (events_nmi_is_due(cpu) || events_interrupt_is_due(cpu)));
}

/* The engine comes back whenever the privilege level changes, since its code is kept by mode. */
static bool reaches_other_privilege(struct cpu *cpu)
{
    struct observers *observers = cpu->observers;
    if (!observers->privilege_watchers || observers->reported_cpl == cpu->cpl) {
        return false;
    }
    observers->reported_cpl = cpu->cpl;
    return true;
}

static bool reaches_interrupt(struct cpu *cpu)
{
    struct observers *observers = cpu->observers;
    if (!observers->interrupt_watchers || !cpu_interrupt_is_due(cpu) ||
        position_equal(observers->interrupt_reported_at, cpu->position)) {
        return false;
    }
    observers->interrupt_reported_at = cpu->position;
    return true;
}

static bool reports_last_instruction(struct cpu *cpu, enum cpu_exit *exit)
{
    const struct observers *observers = cpu->observers;
    *exit = observers->hit_count ? CPU_EXIT_WATCHPOINT : CPU_EXIT_AUDIT;
    return observers->hit_count || (observers->has_audit_news && cpu_take_audit_news(cpu));
}

/* New code comes first, since its auditor may then set a breakpoint on it. */
static bool reports_next_instruction(struct cpu *cpu, enum cpu_exit *exit)
{
    bool is_new = cpu->observers->auditors && cpu->cpl == 3 && audit_report_new_code(cpu);
    *exit = is_new ? CPU_EXIT_AUDIT : CPU_EXIT_BREAKPOINT;
    return is_new || reaches_breakpoint(cpu);
}

static void step(struct cpu *cpu)
{
    cpu_arm_step_trap(cpu);
    cpu->interrupt_shadow = false;
    cpu->debug_shadow = false;
    cpu->rflags &= ~FLAG_RF;
    engine_step(cpu);
}

/* Returns whether the engine needs the next instruction to be stepped. */
static bool advance(struct cpu *cpu, bool must_step)
{
    bool is_near = cpu->position.branches == cpu->limit.branches;
    if (must_step || events_need_stepping(cpu) || (is_near && !dialect_applies(cpu))) {
        step(cpu);
        return false;
    }
    /* RF ends with the next instruction, and nothing can see it before then. */
    cpu->rflags &= ~FLAG_RF;
    if (is_near) {
        return !engine_run_steps(cpu, cpu->limit.steps);
    }
    if (cpu->kvm && cpu->cpl == 3 && !cpu->mmu->tlb.before_first_write) {
        return cpu->direct ? !direct_run(cpu->direct, &cpu->limit.branches)
                           : !kvm_run(cpu->kvm, &cpu->limit.branches);
    }
    return !engine_run(cpu, cpu->limit.branches);
}

static enum cpu_exit run(struct cpu *cpu)
{
    struct position start = cpu->position;
    bool must_step = false;
    enum cpu_exit exit;
    for (;;) {
        count_board_access(cpu);
        if (cpu->shut_down) {
            return CPU_EXIT_SHUTDOWN;
        }
        if (reports_last_instruction(cpu, &exit)) {
            return exit;
        }
        if (cpu->exit_requested) {
            cpu->exit_requested = false;
            return CPU_EXIT_REQUESTED;
        }
        if (!position_before(cpu->position, cpu->limit)) {
            return CPU_EXIT_LIMIT;
        }
        /* An instruction that is waiting for its step may have set accessed bits already. */
        if (cpu->position.steps >= LONG_RUN_STEPS && !must_step &&
            position_before(start, cpu->position)) {
            return CPU_EXIT_NO_BRANCH;
        }
        if (reaches_other_privilege(cpu)) {
            return CPU_EXIT_PRIVILEGE;
        }
        if (reaches_interrupt(cpu)) {
            return CPU_EXIT_INTERRUPT;
        }
        if (take_event(cpu)) {
            continue;
        }
        if (cpu->halted) {
            return CPU_EXIT_HALTED;
        }
        if (take_instruction_breakpoint(cpu)) {
            continue;
        }
        if (reports_next_instruction(cpu, &exit)) {
            return exit;
        }
        must_step = advance(cpu, must_step);
    }
}

static void forget_kick(struct cpu *cpu)
{
    if (cpu->kvm) {
        kvm_forget_kick(cpu->kvm);
    }
    if (cpu->direct) {
        direct_forget_kick(cpu->direct);
    }
}

enum cpu_exit cpu_run(struct cpu *cpu, struct position limit)
{
    jmp_buf fault_handler;
    cpu->fault_handler = &fault_handler;
    cpu->limit = limit;
    cpu->observers->hit_count = 0;
    if (_setjmp(fault_handler)) {
        take_fault(cpu);
    }
    enum cpu_exit exit = run(cpu);
    engine_settle(cpu);
    if (cpu->direct && direct_end_run(cpu->direct)) {
        exit = CPU_EXIT_ADRIFT;
    }
    if (exit == CPU_EXIT_LIMIT) {
        forget_kick(cpu);
    }
    cpu->fault_handler = NULL;
    return exit;
}
