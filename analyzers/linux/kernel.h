/*
 * One boot of a Linux kernel in a replay: its symbols, its types, and checked reads of its memory.
 *
 * A read that fails gives zeros and is reported to the kernel's owner. Code that follows pointers
 * therefore needs only to bound its loops, and damage never passes in silence.
 */
#pragma once

#include "analyzers/linux/kallsyms.h"
#include "analyzers/linux/layout.h"
#include "replayer/replay.h"

struct kernel;

typedef void kernel_damage_fn(void *context);

/* Whether the guest has come far enough for kernel_open(). Linux does long before it runs init. */
bool kernel_has_started(const struct replay *replay);

/* Borrows `spare_types`, which may be NULL, for a kernel that has none of its own. */
struct error *kernel_open(struct replay *replay, const struct types *spare_types,
                          kernel_damage_fn *on_damage, void *context,
                          struct kernel **kernel) MUST_CHECK;
void kernel_close(struct kernel *kernel);

struct replay *kernel_replay(const struct kernel *kernel);
const struct kallsyms *kernel_symbols(const struct kernel *kernel);
const struct types *kernel_types(const struct kernel *kernel);

/* Returns 0 if there is no such symbol. */
gva_t kernel_symbol(const struct kernel *kernel, const char *name);

/* For structures that can be read but make no sense, such as a list without an end. */
void kernel_report_damage(const struct kernel *kernel);

/* How often damage has been reported, for a reader that must know whether it has met any. */
uint64_t kernel_damage_count(const struct kernel *kernel);

/* Between these two the replay must not move, and each page that is read is looked up only once. */
void kernel_begin_reading(struct kernel *kernel);
void kernel_end_reading(struct kernel *kernel);

/*
 * Until kernel_end_reading(), reads of the stack leave out what lies below its pointer, unless they
 * ask for that. It changes with every call, and would be half of what a scout keeps.
 */
void kernel_spare_dead_stack(struct kernel *kernel, gva_t stack_pointer);

/* For callers that deal with a failure themselves: it is not reported. */
bool kernel_try_read(const struct kernel *kernel, gva_t address, void *data, size_t size);

void kernel_read(const struct kernel *kernel, gva_t address, void *data, size_t size);
gva_t kernel_read_pointer(const struct kernel *kernel, gva_t address);

/* Reads a string, cut short to fit `size` bytes with its terminator. */
void kernel_read_string(const struct kernel *kernel, gva_t address, char *text, size_t size);

/* The value of an integer or pointer member of the structure at `structure`. */
uint64_t kernel_get(const struct kernel *kernel, gva_t structure, enum field field);

/* The same for a member from a table of the caller's own. */
uint64_t kernel_get_member(const struct kernel *kernel, gva_t structure, struct member member);

/* For the fields that are optional. */
bool kernel_has_field(const struct kernel *kernel, enum field field);

/* From a structure to its member, and back. */
gva_t kernel_member(const struct kernel *kernel, gva_t structure, enum field field);
gva_t kernel_container(const struct kernel *kernel, gva_t member, enum field field);

bool kernel_translate(const struct kernel *kernel, gva_t address, gpa_t *physical);

/* Returns a new array of the links of the circular list at `head`, without the head itself. */
gva_t *kernel_read_list(const struct kernel *kernel, gva_t head, size_t *count);

/* What the offsets of per-CPU variables count from. */
gva_t kernel_per_cpu_base(const struct kernel *kernel);

/* The task that has the CPU, in whatever mode. Needs a kernel that has set up its per-CPU data. */
gva_t kernel_running_task(const struct kernel *kernel);

/* The rest is for hooks on kernel code, which run with the kernel's GS base. */
gva_t kernel_current_task(const struct kernel *kernel, const struct guest_registers *registers);

/* Whether the CPU is serving an interrupt, and so does not act for the current task. */
bool kernel_in_interrupt(const struct kernel *kernel, const struct guest_registers *registers);

/* Reads the current process's memory. A page that is not resident is a failure, but no damage. */
bool kernel_read_user(const struct kernel *kernel, gva_t address, void *data, size_t size);
