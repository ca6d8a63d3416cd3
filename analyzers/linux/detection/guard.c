/*
 * Guards the frames that hold the code and the constants of the kernel and its modules, and the
 * registers that lead there. Once it has booted, Linux changes those frames in one way only:
 * text_poke() maps them into an address space that it keeps for the purpose.
 */
#include "analyzers/linux/detection/internal.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#define REMAP_CHECK_BRANCHES (UINT64_C(1) << 22)
#define MAX_REGION_SIZE GIB
#define NO_FRAME UINT64_MAX

struct region {
    struct region *next;
    const char *content;
    const struct known_module *module; /* NULL for the kernel's own */
    gva_t start;
    size_t page_count;
    gpa_t frames[];
};

struct guard {
    struct region *regions;
    bool has_booted;
    gpa_t patching_table; /* the root of text_poke()'s address space */
    /* Of a call of text_poke() or its kin from outside the kernel, while it lasts. */
    gva_t foreign_task;
    gva_t foreign_caller;
    struct guest_moment last_patrol;
};

static gpa_t frame_of(const struct watch *watch, gva_t address)
{
    gpa_t frame;
    return kernel_translate(watch->kernel, address, &frame) ? frame : NO_FRAME;
}

static void add_region(struct watch *watch, struct range range, const char *content,
                       const struct known_module *module)
{
    gva_t start = page_start(range.start);
    if (range.end - start > MAX_REGION_SIZE) {
        kernel_report_damage(watch->kernel);
        return;
    }
    size_t count = align_up(range.end - start, GUEST_PAGE_SIZE) / GUEST_PAGE_SIZE;
    struct region *region = alloc_zeroed(sizeof(*region) + count * sizeof(gpa_t));
    *region = (struct region){watch->guard->regions, content, module, start, count};
    watch->guard->regions = region;
    for (size_t i = 0; i < count; i++) {
        region->frames[i] = frame_of(watch, start + i * GUEST_PAGE_SIZE);
        hook_mark_frame(watch->replay, region->frames[i], true);
    }
}

static void remove_region(struct watch *watch, struct region **link)
{
    struct region *region = *link;
    for (size_t i = 0; i < region->page_count; i++) {
        hook_mark_frame(watch->replay, region->frames[i], false);
    }
    *link = region->next;
    free(region);
}

void guard_add_module(struct watch *watch, const struct known_module *module, enum module_part part)
{
    add_region(watch, module->parts[part], part == MODULE_TEXT ? "text" : "read-only data", module);
}

void guard_remove_module(struct watch *watch, const struct known_module *module)
{
    for (struct region **link = &watch->guard->regions; *link;) {
        if ((*link)->module == module) {
            remove_region(watch, link);
        } else {
            link = &(*link)->next;
        }
    }
}

static struct range between(const struct watch *watch, const char *first, const char *last)
{
    return (struct range){kernel_symbol(watch->kernel, first), kernel_symbol(watch->kernel, last)};
}

static void add_kernel(struct watch *watch)
{
    struct guest_registers registers;
    replay_get_registers(watch->replay, &registers);
    watch->guard->has_booted = true;
    add_region(watch, between(watch, "_stext", "_etext"), "text", NULL);
    add_region(watch, between(watch, "__start_rodata", "__end_rodata"), "read-only data", NULL);
    add_region(watch, (struct range){registers.idt_base, registers.idt_base + GUEST_PAGE_SIZE},
               "IDT", NULL);
}

static struct finding begin_change(const struct watch *watch, const char *summary,
                                   const struct region *region, gva_t address)
{
    struct finding finding =
        report_begin(watch, FINDING_KERNEL_CHANGE, kernel_running_task(watch->kernel), summary);
    report_text(&finding, "target", "%s", region->content);
    report_address(&finding, "address", address);
    if (region->module) {
        report_text(&finding, "module", "%s", region->module->name);
    } else if (range_has(watch->image, address)) {
        report_place(watch, &finding, "symbol", address);
    }
    return finding;
}

static const struct region *find_region(const struct guard *guard, gpa_t physical, gva_t *address)
{
    for (const struct region *region = guard->regions; region; region = region->next) {
        for (size_t i = 0; i < region->page_count; i++) {
            if (region->frames[i] == page_start(physical)) {
                *address = region->start + i * GUEST_PAGE_SIZE + page_offset(physical);
                return region;
            }
        }
    }
    return NULL;
}

static bool is_patching(struct watch *watch, const struct guest_registers *registers)
{
    struct guard *guard = watch->guard;
    if (!guard->patching_table) {
        gva_t mm = kernel_read_pointer(watch->kernel, kernel_symbol(watch->kernel, "poking_mm"));
        guard->patching_table =
            frame_of(watch, system_get(watch->system, mm, SYSTEM_MM_PAGE_TABLE));
    }
    return page_start(registers->cr3) == guard->patching_table &&
           range_has(watch->image, registers->rip);
}

/* The address of the code to answer for the last instruction, or 0 for the kernel's patching. */
static gva_t find_culprit(struct watch *watch)
{
    struct guest_registers registers;
    replay_get_registers(watch->replay, &registers);
    if (!is_patching(watch, &registers)) {
        return max_u64(registers.rip, 1);
    }
    const struct guard *guard = watch->guard;
    return guard->foreign_task == kernel_running_task(watch->kernel) ? guard->foreign_caller : 0;
}

void guard_note_store(struct watch *watch, const struct audit_event *event)
{
    gva_t culprit = find_culprit(watch);
    const uint8_t *old = event->store.old_bytes;
    size_t size = event->store.size;
    uint8_t new[GUEST_PAGE_SIZE];
    if (!culprit || !replay_read_physical(watch->replay, event->store.physical, new, size) ||
        memcmp(old, new, size) == 0) {
        return;
    }
    /* Of a long store, show the part that begins to differ. */
    size_t skipped = 0;
    while (size > sizeof(gva_t) && old[skipped] == new[skipped]) {
        skipped++;
    }
    gva_t address;
    const struct region *region =
        find_region(watch->guard, event->store.physical + skipped, &address);
    if (!region) {
        return;
    }
    struct finding finding =
        begin_change(watch, "changed memory that the kernel keeps constant", region, address);
    report_number(&finding, "size", size - skipped);
    report_bytes(&finding, "old", old + skipped, size - skipped);
    report_bytes(&finding, "new", new + skipped, size - skipped);
    if (size == sizeof(gva_t)) {
        gva_t pointer;
        memcpy(&pointer, new, sizeof(pointer));
        report_place(watch, &finding, "points_to", pointer);
    }
    report_place(watch, &finding, "by", culprit);
    report_send(watch, &finding);
}

/* Negative while the kernel boots, 0 while it runs, and positive on its way down. */
static int64_t stage_of_life(const struct watch *watch)
{
    uint32_t running = 0;
    uint32_t state;
    if (!types_find_enumerator(kernel_types(watch->kernel), "system_states", "SYSTEM_RUNNING",
                               &running)) {
        kernel_report_damage(watch->kernel);
    }
    kernel_read(watch->kernel, kernel_symbol(watch->kernel, "system_state"), &state, sizeof(state));
    return (int64_t)state - running;
}

void guard_note_entry(struct watch *watch, const struct audit_event *event)
{
    struct guest_registers registers;
    replay_get_registers(watch->replay, &registers);
    /* One way to reboot is to drop the IDT, and fault. */
    if (!watch->guard->has_booted ||
        (stage_of_life(watch) > 0 && range_has(watch->image, registers.rip))) {
        return;
    }
    struct finding finding =
        report_begin(watch, FINDING_KERNEL_CHANGE, kernel_running_task(watch->kernel),
                     "changed where the kernel is entered");
    report_text(&finding, "target", "%s", event->entry.name);
    report_place(watch, &finding, "old", event->entry.old_value);
    report_place(watch, &finding, "new", event->entry.new_value);
    report_place(watch, &finding, "by", registers.rip);
    report_send(watch, &finding);
}

static void check_mapping(struct watch *watch, struct region *region, size_t index)
{
    gva_t address = region->start + index * GUEST_PAGE_SIZE;
    gpa_t frame = frame_of(watch, address);
    if (frame == region->frames[index] || frame == NO_FRAME) {
        return;
    }
    struct finding finding =
        begin_change(watch, "was running when a constant page of the kernel was found replaced",
                     region, address);
    report_address(&finding, "old_frame", region->frames[index]);
    report_address(&finding, "new_frame", frame);
    report_send(watch, &finding);
    hook_mark_frame(watch->replay, region->frames[index], false);
    hook_mark_frame(watch->replay, frame, true);
    region->frames[index] = frame;
}

void guard_patrol(struct watch *watch)
{
    struct guard *guard = watch->guard;
    struct guest_moment period = {REMAP_CHECK_BRANCHES, NS_PER_SECOND};
    if (!watch_passes_beat(watch, &guard->last_patrol, period)) {
        return;
    }
    for (struct region *region = guard->regions; region; region = region->next) {
        for (size_t i = 0; i < region->page_count; i++) {
            check_mapping(watch, region, i);
        }
    }
}

static void on_poked(void *context, uint64_t result)
{
    (void)result;
    struct guard *guard = context;
    guard->foreign_task = 0;
}

/* These functions are not exported, so no honest module calls them. */
static void on_poke(void *context, const struct kernel_call *call)
{
    struct watch *watch = context;
    gva_t caller = watch_caller(watch, call);
    if (!range_has(watch->image, caller)) {
        watch->guard->foreign_task = call->task;
        watch->guard->foreign_caller = caller;
        probes_await_return(watch->probes, call, on_poked, watch->guard);
    }
}

static void on_booted(void *context, const struct kernel_call *call)
{
    (void)call;
    struct watch *watch = context;
    if (!watch->guard->has_booted) {
        add_kernel(watch);
    }
}

struct error *guard_attach(struct watch *watch)
{
    static const char *const pokers[] = {
        "text_poke",     "text_poke_bp",       "text_poke_copy",  "text_poke_copy_locked",
        "text_poke_set", "text_poke_kgdb",     "text_poke_queue", "text_poke_finish",
        "__text_poke",   "text_poke_bp_batch",
    };
    watch->guard = alloc_zeroed(sizeof(*watch->guard));
    if (stage_of_life(watch) >= 0) {
        add_kernel(watch);
    }
    /* It is called between sealing the constants and running init. */
    struct error *error = probes_add(watch->probes, "rcu_end_inkernel_boot", on_booted, watch);
    for (size_t i = 0; i < ARRAY_SIZE(pokers) && !error; i++) {
        if (kernel_symbol(watch->kernel, pokers[i])) {
            error = probes_add(watch->probes, pokers[i], on_poke, watch);
        }
    }
    return error;
}

void guard_detach(struct watch *watch)
{
    while (watch->guard && watch->guard->regions) {
        remove_region(watch, &watch->guard->regions);
    }
    free(watch->guard);
}
