#include "replayer/state.h"

#include "base/alloc.h"
#include "replayer/scout.h"

#include <assert.h>
#include <stdlib.h>

enum hook_kind {
    HOOK_REMOVED, /* it stays in the list until no callback is running */
    HOOK_INSTRUCTION,
    HOOK_MEMORY,
    HOOK_BRANCH_COUNT,
    HOOK_REBOOT,
    HOOK_LEAP,
    HOOK_PRIVILEGE,
    HOOK_INTERRUPT,
    HOOK_AUDIT,
};

struct hook {
    enum hook_kind kind;
    uint64_t where; /* an address, or a branch count */
    uint64_t size;
    enum access access;
    hook_fn *callback;
    memory_hook_fn *memory_callback;
    audit_hook_fn *audit_callback;
    void *context;
    bool is_idle;
    bool may_come_late;
};

static uint8_t current_cpl(const struct replay *replay)
{
    struct guest_registers registers;
    replay_get_registers(replay, &registers);
    return registers.cpl;
}

static void arm(struct replay *replay, const struct hook *hook)
{
    struct cpu *cpu = machine_cpu(replay->machine);
    if (hook->kind == HOOK_INSTRUCTION) {
        cpu_add_breakpoint(cpu, hook->where);
    } else if (hook->kind == HOOK_MEMORY) {
        cpu_add_watchpoint(cpu, hook->where, hook->size, hook->access);
    } else if (hook->kind == HOOK_LEAP) {
        replay->hooks.leap_count++;
    } else if (hook->kind == HOOK_PRIVILEGE) {
        cpu_watch_privilege(cpu, true);
        replay->hooks.privilege_count++;
        replay->hooks.cpl = current_cpl(replay);
    } else if (hook->kind == HOOK_INTERRUPT) {
        cpu_watch_interrupts(cpu, true);
    } else if (hook->kind == HOOK_AUDIT) {
        auditing_change_hooks(replay, true);
    }
}

static struct hook *add(struct replay *replay, struct hook hook)
{
    arm(replay, &hook);
    if (hook.kind == HOOK_INSTRUCTION) {
        scout_note_hook(replay->scout, hook.where, true);
    } else if (hook.kind == HOOK_PRIVILEGE) {
        scout_note_late_start(replay->scout);
    }
    struct hook_list *hooks = &replay->hooks;
    hooks->changes++;
    hooks->items = alloc_grow(hooks->items, &hooks->capacity, hooks->count + 1, sizeof(void *));
    hooks->places =
        alloc_grow(hooks->places, &hooks->place_capacity, hooks->count + 1, sizeof(*hooks->places));
    hooks->places[hooks->count] = hook.where;
    return hooks->items[hooks->count++] = alloc_copy(&hook, sizeof(hook));
}

struct hook *hook_instruction(struct replay *replay, gva_t address, hook_fn *callback,
                              void *context)
{
    return add(replay,
               (struct hook){HOOK_INSTRUCTION, address, .callback = callback, .context = context});
}

struct hook *hook_memory(struct replay *replay, gva_t address, uint64_t size, enum access access,
                         memory_hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_MEMORY, address, size, access,
                                     .memory_callback = callback, .context = context});
}

struct hook *hook_branch_count(struct replay *replay, uint64_t branches, hook_fn *callback,
                               void *context)
{
    replay->hooks.next_branch_count = min_u64(replay->hooks.next_branch_count, branches);
    return add(replay, (struct hook){HOOK_BRANCH_COUNT, branches, .callback = callback,
                                     .context = context});
}

struct hook *hook_branch_count_roughly(struct replay *replay, uint64_t branches, hook_fn *callback,
                                       void *context)
{
    struct hook *hook = hook_branch_count(replay, branches, callback, context);
    hook->may_come_late = true;
    return hook;
}

struct hook *hook_reboot(struct replay *replay, hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_REBOOT, .callback = callback, .context = context});
}

struct hook *hook_leap(struct replay *replay, hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_LEAP, .callback = callback, .context = context});
}

struct hook *hook_privilege(struct replay *replay, hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_PRIVILEGE, .callback = callback, .context = context});
}

struct hook *hook_interrupt(struct replay *replay, hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_INTERRUPT, .callback = callback, .context = context});
}

struct hook *hook_audit(struct replay *replay, audit_hook_fn *callback, void *context)
{
    return add(replay, (struct hook){HOOK_AUDIT, .audit_callback = callback, .context = context});
}

static void disarm(struct replay *replay, const struct hook *hook)
{
    struct cpu *cpu = machine_cpu(replay->machine);
    if (hook->kind == HOOK_INSTRUCTION) {
        cpu_remove_breakpoint(cpu, hook->where);
    } else if (hook->kind == HOOK_MEMORY) {
        cpu_remove_watchpoint(cpu, hook->where, hook->size, hook->access);
    } else if (hook->kind == HOOK_LEAP) {
        replay->hooks.leap_count--;
    } else if (hook->kind == HOOK_PRIVILEGE) {
        cpu_watch_privilege(cpu, false);
        replay->hooks.privilege_count--;
    } else if (hook->kind == HOOK_INTERRUPT) {
        cpu_watch_interrupts(cpu, false);
    } else if (hook->kind == HOOK_AUDIT) {
        auditing_change_hooks(replay, false);
    }
}

void hook_set_idle(struct hook *hook, bool is_idle)
{
    assert(hook->kind == HOOK_INSTRUCTION);
    hook->is_idle = is_idle;
}

void hook_remove(struct replay *replay, struct hook *hook)
{
    assert(hook->kind != HOOK_REMOVED);
    disarm(replay, hook);
    if (hook->kind == HOOK_INSTRUCTION) {
        scout_note_hook(replay->scout, hook->where, false);
    }
    hook->kind = HOOK_REMOVED;
    replay->hooks.changes++;
    replay->hooks.has_removed = true;
}

void hooks_disarm(struct replay *replay)
{
    for (size_t i = 0; i < replay->hooks.count; i++) {
        disarm(replay, replay->hooks.items[i]);
    }
}

void hooks_arm(struct replay *replay)
{
    for (size_t i = 0; i < replay->hooks.count; i++) {
        arm(replay, replay->hooks.items[i]);
    }
}

/* Those on instructions stay armed, which keeps the translations around them. */
static void start_afresh(struct replay *replay, const struct hook *hook)
{
    if (hook->kind == HOOK_INSTRUCTION) {
        scout_note_hook(replay->scout, hook->where, true);
    } else {
        disarm(replay, hook);
        arm(replay, hook);
    }
}

static void sweep(struct hook_list *hooks)
{
    if (!hooks->has_removed) {
        return;
    }
    size_t kept = 0;
    hooks->next_branch_count = UINT64_MAX;
    for (size_t i = 0; i < hooks->count; i++) {
        struct hook *hook = hooks->items[i];
        if (hook->kind == HOOK_REMOVED) {
            free(hook);
            continue;
        }
        if (hook->kind == HOOK_BRANCH_COUNT) {
            hooks->next_branch_count = min_u64(hooks->next_branch_count, hook->where);
        }
        hooks->places[kept] = hook->where;
        hooks->items[kept++] = hook;
    }
    hooks->count = kept;
    hooks->has_removed = false;
}

/* Here and below, a hook that a callback adds is left for the next occasion. */
static void fire(const struct hook_list *hooks, enum hook_kind kind, uint64_t where)
{
    for (size_t i = 0, count = hooks->count; i < count; i++) {
        if (hooks->places[i] == where && hooks->items[i]->kind == kind &&
            !hooks->items[i]->is_idle) {
            hooks->items[i]->callback(hooks->items[i]->context);
        }
    }
}

/* The differences wrap, so a range may end at the top of the address space. */
static bool is_touched(const struct hook *hook, const struct watch_hit *hit)
{
    return hook->kind == HOOK_MEMORY && (hook->access & hit->access) &&
           (hit->address - hook->where < hook->size || hook->where - hit->address < hit->size);
}

static void fire_memory(struct replay *replay)
{
    const struct watch_hit *current;
    size_t hit_count = cpu_watch_hits(machine_cpu(replay->machine), &current);
    /* A callback may change the watchpoints, and with them the CPU's list. */
    struct watch_hit *hits = alloc_copy(current, hit_count * sizeof(*hits));
    for (size_t i = 0, count = replay->hooks.count; i < count; i++) {
        const struct hook *hook = replay->hooks.items[i];
        for (const struct watch_hit *hit = hits; hit < hits + hit_count; hit++) {
            if (is_touched(hook, hit)) {
                hook->memory_callback(hook->context, hit->address, hit->size, hit->access);
            }
        }
    }
    free(hits);
}

void hooks_fire_for_audit(struct replay *replay, const struct audit_event *event)
{
    if (event->kind == AUDIT_NEW_CODE) {
        scout_arrive_at_code(replay->scout, event);
    }
    size_t count = auditing_admit(replay, event) ? replay->hooks.count : 0;
    for (size_t i = 0; i < count; i++) {
        const struct hook *hook = replay->hooks.items[i];
        if (hook->kind == HOOK_AUDIT) {
            hook->audit_callback(hook->context, event);
        }
    }
    scout_leave(replay->scout);
}

static void fire_audit(struct replay *replay)
{
    const struct audit_event *events;
    size_t count = cpu_audit_events(machine_cpu(replay->machine), &events);
    for (size_t i = 0; i < count; i++) {
        hooks_fire_for_audit(replay, &events[i]);
    }
}

void hooks_fire_for_inputs(struct replay *replay)
{
    if (replay->auditing.hook_count && cpu_take_audit_news(machine_cpu(replay->machine)) &&
        replay->mode == REPLAY_OBSERVED) {
        fire_audit(replay);
    }
}

void hooks_fire_for_privilege(struct replay *replay)
{
    scout_arrive(replay->scout, STOP_PRIVILEGE);
    uint8_t cpl = current_cpl(replay);
    if (cpl != replay->hooks.cpl) {
        replay->hooks.cpl = cpl;
        fire(&replay->hooks, HOOK_PRIVILEGE, 0);
    }
    scout_leave(replay->scout);
}

void hooks_fire_at(struct replay *replay, gva_t address)
{
    scout_arrive(replay->scout, STOP_HOOK);
    fire(&replay->hooks, HOOK_INSTRUCTION, address);
    scout_leave(replay->scout);
}

void hooks_fire_for_stop(struct replay *replay, enum machine_stop stop)
{
    if (stop == MACHINE_BREAKPOINT) {
        struct guest_registers registers;
        replay_get_registers(replay, &registers);
        if (!position_equal(replay_position(replay), replay->fired_at)) {
            hooks_fire_at(replay, registers.rip);
        }
    } else if (stop == MACHINE_WATCHPOINT) {
        fire_memory(replay);
    } else if (stop == MACHINE_REBOOTED) {
        scout_note_unseen(replay->scout);
        fire(&replay->hooks, HOOK_REBOOT, 0);
    } else if (stop == MACHINE_PRIVILEGE) {
        hooks_fire_for_privilege(replay);
    } else if (stop == MACHINE_INTERRUPT) {
        fire(&replay->hooks, HOOK_INTERRUPT, 0);
    } else if (stop == MACHINE_AUDIT) {
        fire_audit(replay);
    }
}

void hooks_start_afresh(struct replay *replay)
{
    cpu_forget_breakpoint_report(machine_cpu(replay->machine));
    for (size_t i = 0; i < replay->hooks.count; i++) {
        start_afresh(replay, replay->hooks.items[i]);
    }
    fire(&replay->hooks, HOOK_REBOOT, 0);
}

void hooks_fire_for_leap(struct replay *replay)
{
    scout_note_leap(replay->scout);
    fire(&replay->hooks, HOOK_LEAP, 0);
}

void hooks_fire_due(struct replay *replay)
{
    struct hook_list *hooks = &replay->hooks;
    uint64_t branches = replay_position(replay).branches;
    for (sweep(hooks); hooks->next_branch_count <= branches && !replay->failure; sweep(hooks)) {
        for (size_t i = 0, count = hooks->count; i < count; i++) {
            struct hook *hook = hooks->items[i];
            if (hook->kind == HOOK_BRANCH_COUNT && hook->where <= branches) {
                hook_remove(replay, hook);
                hook->callback(hook->context);
            }
        }
    }
}

static bool is_unserved(const struct hook *hook, bool (*is_hooked)(const void *, gva_t),
                        const void *context)
{
    switch (hook->kind) {
    case HOOK_INSTRUCTION:
        return !is_hooked(context, hook->where);
    case HOOK_BRANCH_COUNT:
        return !hook->may_come_late;
    case HOOK_MEMORY:
    case HOOK_INTERRUPT:
        return true;
    case HOOK_REMOVED:
    case HOOK_REBOOT: /* A part tells of these by other means. */
    case HOOK_LEAP:
    case HOOK_PRIVILEGE:
    case HOOK_AUDIT:
        break;
    }
    return false;
}

void hooks_list_unserved(const struct replay *replay, bool (*is_hooked)(const void *, gva_t),
                         const void *context, struct unserved_hooks *unserved)
{
    unserved->count = 0;
    for (size_t i = 0; i < replay->hooks.count; i++) {
        const struct hook *hook = replay->hooks.items[i];
        if (!is_unserved(hook, is_hooked, context)) {
            continue;
        }
        unserved->items =
            alloc_grow(unserved->items, &unserved->capacity, unserved->count + 1, sizeof(void *));
        unserved->items[unserved->count++] = hook;
    }
}

bool hooks_may_fire(const struct unserved_hooks *unserved, uint64_t branches)
{
    for (size_t i = 0; i < unserved->count; i++) {
        const struct hook *hook = unserved->items[i];
        if (hook->kind == HOOK_BRANCH_COUNT ? hook->where <= branches : !hook->is_idle) {
            return true;
        }
    }
    return false;
}

void hooks_free(struct hook_list *hooks)
{
    for (size_t i = 0; i < hooks->count; i++) {
        free(hooks->items[i]);
    }
    free(hooks->items);
    free(hooks->places);
}
