/*
 * One virtual CPU, as the board sees it. Everything here runs on one thread, and every callback
 * comes from inside cpu_run().
 */
#pragma once

#include "base/audit.h"
#include "base/error.h"
#include "base/guest.h"
#include "machine/cpu/model.h"
#include "machine/ram.h"

struct branch_counter;
struct codec;
struct cpu;

/* The MSRs that belong to the local APIC. */
#define MSR_APIC_BASE 0x1b
#define MSR_TSC_DEADLINE 0x6e0
#define MSR_X2APIC_FIRST 0x800
#define MSR_X2APIC_LAST 0x8ff

/* What lies outside the CPU. */
struct cpu_board {
    void *context;
    /* Ports take sizes 1, 2 and 4. Physical addresses that are not RAM take 1 to 8. */
    uint32_t (*read_port)(void *context, uint16_t port, unsigned size);
    void (*write_port)(void *context, uint16_t port, unsigned size, uint32_t value);
    uint64_t (*read_mmio)(void *context, gpa_t address, unsigned size);
    void (*write_mmio)(void *context, gpa_t address, unsigned size, uint64_t value);
    /* APIC_BASE, TSC_DEADLINE and the x2APIC range. False raises #GP. */
    bool (*read_apic_msr)(void *context, uint32_t index, uint64_t *value);
    bool (*write_apic_msr)(void *context, uint32_t index, uint64_t value);
    /* CR8, from 0 to 15. */
    uint8_t (*read_task_priority)(void *context);
    void (*write_task_priority)(void *context, uint8_t priority);
    /* Called only while the interrupt line is raised. Returns the vector. */
    uint8_t (*acknowledge_interrupt)(void *context);
    /* Guest time in nanoseconds, strictly increasing. */
    uint64_t (*read_clock)(void *context);
    uint64_t (*read_random)(void *context);
    /*
     * May be NULL. Asked before each entry into an engine that is costly to leave. A result other
     * than 0 lets cpu_run() pass its limit by that many branches, again and again, until the next
     * cpu_kick(). It is at most CPU_MAX_STRIDE.
     */
    uint32_t (*allow_overrun)(void *context);
    /* May be NULL. Whether the `direct` engine may risk passing the limit: see CPU_EXIT_ADRIFT. */
    bool (*allow_overshoot)(void *context);
};

#define CPU_MAX_STRIDE 32768

/* Sizes of the CPU's caches. The guest cannot tell them apart. Zero selects the default. */
struct cpu_tuning {
    uint64_t code_cache_bytes;   /* raised to the least that works */
    uint32_t tlb_entries;        /* likewise */
    uint32_t block_instructions; /* at most this many in one translated block */
    bool avoids_host_x87;        /* always so on a host whose x87 differs from the model's */
    bool writes_perf_map;
};

/* Why the `kvm` engine handed the guest back to `soft`. Recordings store these numbers. */
enum kvm_cause {
    KVM_CAUSE_LIMIT,       /* an input is near, or the driver wants a turn */
    KVM_CAUSE_SYSTEM_CALL, /* or a software interrupt */
    KVM_CAUSE_INSTRUCTION, /* any other that only `soft` runs, or a breakpoint */
    KVM_CAUSE_PAGE_FAULT,  /* the guest's own, or a bit to set in its page tables */
    KVM_CAUSE_EXCEPTION,   /* any other */
    KVM_CAUSE_NEW_PAGE,    /* a page that was not mirrored yet */
    KVM_CAUSE_NEW_CODE,    /* code that was not translated yet */
    KVM_CAUSE_COUNT,
};

struct cpu_statistics {
    uint64_t kvm_branches;
    uint64_t kvm_exits[KVM_CAUSE_COUNT];
    uint64_t direct_branches; /* `soft` ran the rest */
    uint64_t direct_stays;
    uint64_t direct_overshoots; /* stays that passed the limit */
    uint64_t direct_leaps;      /* other runs that ended in CPU_EXIT_ADRIFT */
};

/* A `switch_seed` with which the `kvm` engine runs all that it can. */
#define SWITCH_SEED_ALWAYS UINT64_MAX

struct kvm_settings {
    uint64_t address_seed; /* a secret: it hides translated code from the guest */
    uint64_t
        switch_seed; /* for tests. Unless 0, engines change at random, whether it pays or not */
};

struct direct_settings {
    struct kvm_settings kvm;
    struct branch_counter *counter; /* the CPU closes it, at once if the engine is refused */
};

/* How a boot loader hands over: ring 0 in long mode, flat segments, interrupts off. */
struct cpu_entry {
    gva_t rip;
    gva_t rsp;
    uint64_t rsi;
    gpa_t page_table;
    gva_t gdt_base;
    uint16_t gdt_limit;
    uint16_t code_selector;
    uint16_t data_selector;
};

enum cpu_exit {
    CPU_EXIT_LIMIT,      /* reached the position that was asked for */
    CPU_EXIT_HALTED,     /* waits in hlt for an interrupt; STEPS is 0 */
    CPU_EXIT_NO_BRANCH,  /* has gone very far without a branch, and may never reach the limit */
    CPU_EXIT_REQUESTED,  /* a callback called cpu_request_exit() */
    CPU_EXIT_SHUTDOWN,   /* triple fault; only cpu_reset() helps */
    CPU_EXIT_BREAKPOINT, /* about to run a marked instruction; running on executes it */
    CPU_EXIT_WATCHPOINT, /* the last instruction touched a watched range */
    CPU_EXIT_PRIVILEGE,  /* about to go on at another privilege level */
    CPU_EXIT_INTERRUPT,  /* see cpu_interrupt_is_due(); running on delivers it */
    CPU_EXIT_AUDIT,      /* see cpu_audit_events() */
    /*
     * The `direct` engine has lost count. The position is one that the guest has passed, where
     * STEPS is 0. Registers and RAM are those of a later moment, and nothing else has changed in
     * between. The driver must restore a checkpoint, or else call cpu_force_count().
     */
    CPU_EXIT_ADRIFT,
};

struct watch_hit {
    gva_t address;
    uint64_t size;
    enum access access;
};

/* The CPU borrows `ram`, and copies the rest. Call cpu_reset() before running it. */
struct error *cpu_create(struct ram *ram, const struct cpu_board *board, struct cpu_model model,
                         struct cpu_tuning tuning, struct cpu **cpu) MUST_CHECK;
void cpu_destroy(struct cpu *cpu);

/*
 * Adds the `kvm` engine, if it passes a self-test. The guest cannot tell. After an error, which
 * says why not, the CPU works as before.
 */
struct error *cpu_add_kvm(struct cpu *cpu, struct kvm_settings settings) MUST_CHECK;

/* The same for the `direct` engine and `kvm` together, on the thread that will run the CPU. */
struct error *cpu_add_direct(struct cpu *cpu, struct direct_settings settings) MUST_CHECK;

/*
 * Between runs: tests the counter again, if `direct` has run since the last time. Returns what has
 * made the engine give up for good, now or earlier, or NULL.
 */
const struct error *cpu_check_counter(struct cpu *cpu);

/* Since the CPU was made. Restoring a checkpoint takes nothing back. */
struct cpu_statistics cpu_statistics(const struct cpu *cpu);

/* From any thread: ends the present overrun or, if there is none, the next. */
void cpu_kick(struct cpu *cpu);

/* Resets the registers and drops every cache. The position and observers' marks carry on. */
void cpu_reset(struct cpu *cpu, const struct cpu_entry *entry);

/* Moves the position on as a control transfer would, between runs. */
void cpu_count_branch(struct cpu *cpu);

/* The same, in the midst of code that the direct dialect finds no branch in. */
void cpu_force_count(struct cpu *cpu);

/*
 * Runs until the position is `limit` or later, or another exit comes first. The limit is checked
 * before a pending interrupt is delivered, so an input made at the limit takes effect there.
 */
enum cpu_exit cpu_run(struct cpu *cpu, struct position limit);

/* For callbacks: leave cpu_run() when the current instruction completes. */
void cpu_request_exit(struct cpu *cpu);

/* Exact in callbacks too, where it is the position before the current instruction. */
struct position cpu_position(const struct cpu *cpu);

/* The level of the local APIC's request: raised while it has a vector that may be delivered. */
void cpu_set_interrupt_line(struct cpu *cpu, bool raised);
void cpu_raise_nmi(struct cpu *cpu);

/* The time-stamp counter is guest time plus this, modulo 2^64. */
uint64_t cpu_tsc_offset(const struct cpu *cpu);

/* DMA. False, with nothing written, unless the whole range is RAM. */
bool cpu_write_physical(struct cpu *cpu, gpa_t address, const void *data, size_t size);

/*
 * Checkpoints, between runs: everything but RAM; see codec.h. Restoring reads the codec to its end,
 * and changes nothing if it has refused anything. It keeps translations and the observers' marks.
 */
void cpu_save_state(const struct cpu *cpu, struct codec *codec);
void cpu_restore_state(struct cpu *cpu, struct codec *codec);

/* The same, for a state that was saved after CPU_EXIT_ADRIFT here, and cpu_force_count(). */
void cpu_restore_leap(struct cpu *cpu, struct codec *codec);

/* After CPU_EXIT_ADRIFT: a bitmap, as below, with at least the pages changed since the position. */
const uint64_t *cpu_drifted_pages(const struct cpu *cpu);

/*
 * For pages, at `offset` in RAM's bytes, that a pager is going to fill. The first forgets what was
 * made from their content. The second must follow before the CPU's state is restored, and makes
 * sure that no page is reached again without ram_at().
 */
void cpu_release_memory(struct cpu *cpu, uint64_t offset, uint64_t size);
void cpu_forget_mappings(struct cpu *cpu);

/*
 * Sets the bits in `pages` (see ram_bitmap_words()) of every page that may have changed since the
 * last call, or since the CPU was made. cpu_write_physical() counts as a change.
 */
void cpu_collect_written_pages(struct cpu *cpu, uint64_t *pages);

/*
 * Calls `announce` just before a page, numbered as in that bitmap, first changes after a
 * collection. NULL ends that. Meanwhile only `soft` runs: `kvm` takes leave to write whole address
 * spaces at once.
 */
void cpu_announce_writes(struct cpu *cpu, void (*announce)(void *context, uint64_t page),
                         void *context);

/* Observation, between runs. None of it is visible to the guest. */
void cpu_get_registers(const struct cpu *cpu, struct guest_registers *registers);
void cpu_get_other_registers(const struct cpu *cpu, struct guest_other_registers *registers);
uint64_t cpu_digest(const struct cpu *cpu);

/* Whether an interrupt, an NMI or a debug trap comes before the next instruction. */
bool cpu_interrupt_is_due(const struct cpu *cpu);

/* Reads an image in the standard format of xsave, as a guest keeps one for each of its threads. */
#define CPU_XSAVE_SIZE 832
void cpu_decode_xsave(const uint8_t bytes[CPU_XSAVE_SIZE], struct guest_fpu *registers);

/* Translates through the page tables at `cr3`. Checks no permission and sets no bit. */
bool cpu_peek_translate(const struct cpu *cpu, uint64_t cr3, gva_t address, gpa_t *physical);

/* The same, giving the bytes from there to the end of the page, or NULL unless they are RAM. */
const uint8_t *cpu_peek(const struct cpu *cpu, uint64_t cr3, gva_t address);

/* Marks apply in every address space, and nest: each add needs its own remove. */
void cpu_add_breakpoint(struct cpu *cpu, gva_t address);
void cpu_remove_breakpoint(struct cpu *cpu, gva_t address);
void cpu_add_watchpoint(struct cpu *cpu, gva_t address, uint64_t size, enum access access);
void cpu_remove_watchpoint(struct cpu *cpu, gva_t address, uint64_t size, enum access access);

/* Lets a breakpoint that has been reported at this position stop the next run again. */
void cpu_forget_breakpoint_report(struct cpu *cpu);

/*
 * Asks for CPU_EXIT_PRIVILEGE and CPU_EXIT_INTERRUPT, or gives them up. These nest too. The first
 * privilege level is reported as a change, and so is that of a state that has been restored.
 */
void cpu_watch_privilege(struct cpu *cpu, bool watches);
void cpu_watch_interrupts(struct cpu *cpu, bool watches);

/* After CPU_EXIT_WATCHPOINT: the accesses that touched a watched range, and how many. */
size_t cpu_watch_hits(const struct cpu *cpu, const struct watch_hit **hits);

/* Asks for CPU_EXIT_AUDIT, or gives it up. It nests. */
void cpu_audit(struct cpu *cpu, bool audits);

/* Makes all code new again, and drops unreported events. So do cpu_audit() and a restored state. */
void cpu_start_audit_afresh(struct cpu *cpu);

/* Whether stores to a page, numbered as in ram_bitmap_words(), are audited. Marks do not nest. */
void cpu_mark_frame(struct cpu *cpu, uint64_t page, bool marks);

/* Whether devices have caused events since the last run. If so, the next will not report them. */
bool cpu_take_audit_news(struct cpu *cpu);

/* After that, or CPU_EXIT_AUDIT: the events, and how many. Valid until the machine runs. */
size_t cpu_audit_events(const struct cpu *cpu, const struct audit_event **events);
