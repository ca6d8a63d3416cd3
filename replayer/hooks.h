/*
 * Hooks: how an analyzer gets control during replay_run(). They work on addresses; the Linux
 * module builds hooks on kernel functions and system calls from them.
 *
 * The guest cannot see a hook, and code that meets none runs at full speed. Hooks that fire
 * together run in the order they were added. A callback may add and remove hooks, itself included.
 * The replay owns its hooks.
 */
#pragma once

#include "base/audit.h"
#include "replayer/replay.h"

struct hook;

typedef void hook_fn(void *context);
typedef void memory_hook_fn(void *context, gva_t address, uint64_t size, enum access access);
typedef void audit_hook_fn(void *context, const struct audit_event *event);

/*
 * Before the instruction at `address` runs, in any address space. An interrupt that is due there
 * comes first, so the hook fires once; an instruction that faults fires it again on each retry.
 */
struct hook *hook_instruction(struct replay *replay, gva_t address, hook_fn *callback,
                              void *context);

/* After an instruction has made one of the `access` kinds to the range, in any address space. */
struct hook *hook_memory(struct replay *replay, gva_t address, uint64_t size, enum access access,
                         memory_hook_fn *callback, void *context);

/* Once, when the branch count reaches `branches`. The hook is removed before the callback runs. */
struct hook *hook_branch_count(struct replay *replay, uint64_t branches, hook_fn *callback,
                               void *context);

/* The same for progress and the like: it may come late, and may ask only for position and time. */
struct hook *hook_branch_count_roughly(struct replay *replay, uint64_t branches, hook_fn *callback,
                                       void *context);

/* After the guest has reset the machine, before the new kernel's first instruction. */
struct hook *hook_reboot(struct replay *replay, hook_fn *callback, void *context);

/* Before the log skips some user code, which no other hook sees. See docs/direct.md. */
struct hook *hook_leap(struct replay *replay, hook_fn *callback, void *context);

/* Before anything happens at another privilege level than that of the last instruction. */
struct hook *hook_privilege(struct replay *replay, hook_fn *callback, void *context);

/* Wherever replay_interrupt_is_due(), before the delivery. */
struct hook *hook_interrupt(struct replay *replay, hook_fn *callback, void *context);

/* At each event of base/audit.h. The callback must not add or remove a hook of this kind. */
struct hook *hook_audit(struct replay *replay, audit_hook_fn *callback, void *context);

/* Chooses whether stores to the frame at `address` are such events. All those hooks share marks. */
void hook_mark_frame(struct replay *replay, gpa_t address, bool marks);

/* A hook on an instruction does not fire while it is idle. That is far quicker than removal. */
void hook_set_idle(struct hook *hook, bool is_idle);

void hook_remove(struct replay *replay, struct hook *hook);
