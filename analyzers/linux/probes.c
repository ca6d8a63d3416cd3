#include "analyzers/linux/probes.h"

#include "analyzers/linux/task.h"
#include "analyzers/map.h"
#include "base/alloc.h"
#include "replayer/hooks.h"
#include "replayer/parts.h"

#include <stdlib.h>
#include <string.h>

#define ENDBR64_ENCODING 0xfa1e0ff3U
/* While it boots, the kernel turns the landing pads that it does not need into this NOP. */
#define SEALED_ENDBR64_ENCODING 0x001f0f66U
/* Probed functions nest only a few deep, unless the guest makes them never return. */
#define MAX_AWAITED_RETURNS 16
#define CALL_OPCODE 0xe8
#define CALL_SIZE 5
#define MAX_TEXT_SIZE (128 * MIB)

struct entry_probe {
    struct entry_probe *next;
    struct probes *probes;
    struct hook *hook;
    probe_entry_fn *callback;
    void *context;
};

/* Hooking a new address is slow, so a site keeps its hook, which is idle while nothing is awaited.
 */
struct return_site {
    struct probes *probes;
    struct hook *hook;
    size_t awaited_count;
    probe_entry_fn *rehearse; /* may be NULL */
    void *rehearsal_context;
};

struct awaited_return {
    struct return_site *site;
    gva_t stack_pointer; /* after the return */
    probe_return_fn *callback;
    void *context;
};

/* One task's awaited returns, innermost last. */
struct return_stack {
    struct awaited_return returns[MAX_AWAITED_RETURNS];
    size_t depth;
};

struct probes {
    struct kernel *kernel;
    struct replay *replay;
    struct entry_probe *entries;
    struct map return_sites;  /* by address */
    struct map return_stacks; /* by task */
    struct map rehearsed;     /* a set of tasks */
};

/* A process can jump to a kernel address, and meets the hook there before it faults. */
static bool get_kernel_registers(const struct probes *probes, struct guest_registers *registers)
{
    replay_get_registers(probes->replay, registers);
    return registers->cpl == 0;
}

static void on_entry(void *context)
{
    const struct entry_probe *probe = context;
    struct guest_registers registers;
    if (!get_kernel_registers(probe->probes, &registers)) {
        return;
    }
    const uint64_t *gpr = registers.gpr;
    struct kernel *kernel = probe->probes->kernel;
    kernel_begin_reading(kernel);
    kernel_spare_dead_stack(kernel, gpr[RSP]);
    struct kernel_call call = {
        .task = kernel_current_task(kernel, &registers),
        .arguments = {gpr[RDI], gpr[RSI], gpr[RDX], gpr[RCX], gpr[R8], gpr[R9]},
        .registers = &registers,
    };
    if (replay_is_scouting(probe->probes->replay)) {
        /* An analyzer that knows more has more to report, and says who acted. */
        task_actor(kernel, call.task);
    }
    probe->callback(probe->context, &call);
    kernel_end_reading(kernel);
}

static void count_awaited(struct return_site *site, int change)
{
    site->awaited_count += change;
    hook_set_idle(site->hook,
                  site->awaited_count == 0 && !replay_is_scouting(site->probes->replay));
}

static struct awaited_return pop_return(struct return_stack *stack)
{
    struct awaited_return awaited = stack->returns[--stack->depth];
    count_awaited(awaited.site, -1);
    return awaited;
}

static void drop_returns(struct return_stack *stack)
{
    while (stack && stack->depth > 0) {
        pop_return(stack);
    }
}

static void rehearse(const struct return_site *site, gva_t task, struct guest_registers registers)
{
    struct probes *probes = site->probes;
    const struct return_stack *stack = map_get_u64(&probes->return_stacks, task);
    map_put_u64(&probes->rehearsed, task, probes);
    if (!stack || stack->depth == 0) {
        /* The return address is still there. */
        registers.gpr[RSP] -= sizeof(gva_t);
        site->rehearse(site->rehearsal_context,
                       &(struct kernel_call){.task = task, .registers = &registers});
    }
}

static void on_return_site(void *context)
{
    const struct return_site *site = context;
    struct probes *probes = site->probes;
    struct guest_registers registers;
    if (!get_kernel_registers(probes, &registers)) {
        return;
    }
    kernel_begin_reading(probes->kernel);
    gva_t task = kernel_current_task(probes->kernel, &registers);
    if (site->rehearse && !map_get_u64(&probes->rehearsed, task)) {
        rehearse(site, task, registers);
    }
    struct return_stack *stack = map_get_u64(&probes->return_stacks, task);
    /* Functions that end by jumping to one another return together. */
    while (stack && stack->depth > 0 &&
           stack->returns[stack->depth - 1].stack_pointer == registers.gpr[RSP]) {
        struct awaited_return awaited = pop_return(stack);
        awaited.callback(awaited.context, registers.gpr[RAX]);
    }
    kernel_end_reading(probes->kernel);
}

static void on_task_exit(void *context, const struct kernel_call *call)
{
    struct probes *probes = context;
    struct return_stack *stack = map_take_u64(&probes->return_stacks, call->task);
    drop_returns(stack);
    free(stack);
}

struct error *probes_create(struct kernel *kernel, struct probes **probes)
{
    struct probes *created = alloc_zeroed(sizeof(*created));
    created->kernel = kernel;
    created->replay = kernel_replay(kernel);
    struct error *error = probes_add(created, "do_exit", on_task_exit, created);
    if (error) {
        probes_destroy(created);
        return error;
    }
    *probes = created;
    return NULL;
}

static void free_site(void *value)
{
    struct return_site *site = value;
    hook_remove(site->probes->replay, site->hook);
    free(site);
}

void probes_destroy(struct probes *probes)
{
    if (!probes) {
        return;
    }
    while (probes->entries) {
        struct entry_probe *probe = probes->entries;
        probes->entries = probe->next;
        hook_remove(probes->replay, probe->hook);
        free(probe);
    }
    map_free(&probes->return_sites, free_site);
    map_free(&probes->rehearsed, NULL);
    map_free(&probes->return_stacks, free);
    free(probes);
}

struct error *probes_add(struct probes *probes, const char *function, probe_entry_fn *callback,
                         void *context)
{
    gva_t address = kernel_symbol(probes->kernel, function);
    if (!address) {
        return error_new(ERROR_FAILED, "it has no function %s to hook", function);
    }
    /* Direct calls may skip the landing pad for indirect ones. */
    uint32_t first_bytes;
    kernel_read(probes->kernel, address, &first_bytes, sizeof(first_bytes));
    if (first_bytes == ENDBR64_ENCODING || first_bytes == SEALED_ENDBR64_ENCODING) {
        address += sizeof(first_bytes);
    }
    struct entry_probe *probe = alloc_zeroed(sizeof(*probe));
    *probe = (struct entry_probe){
        .next = probes->entries,
        .probes = probes,
        .hook = hook_instruction(probes->replay, address, on_entry, probe),
        .callback = callback,
        .context = context,
    };
    probes->entries = probe;
    return NULL;
}

struct error *probes_add_all(struct probes *probes, const struct probe_spec *table, void *context)
{
    struct error *error = NULL;
    for (const struct probe_spec *spec = table; spec->function && !error; spec++) {
        error = probes_add(probes, spec->function, spec->callback, context);
    }
    return error;
}

static struct return_site *hook_site(struct probes *probes, gva_t address)
{
    struct return_site *site = map_get_u64(&probes->return_sites, address);
    if (!site) {
        site = alloc_zeroed(sizeof(*site));
        site->probes = probes;
        site->hook = hook_instruction(probes->replay, address, on_return_site, site);
        map_put_u64(&probes->return_sites, address, site);
    }
    return site;
}

void probes_await_return(struct probes *probes, const struct kernel_call *call,
                         probe_return_fn *callback, void *context)
{
    struct return_stack *stack = map_get_u64(&probes->return_stacks, call->task);
    if (!stack) {
        stack = alloc_zeroed(sizeof(*stack));
        map_put_u64(&probes->return_stacks, call->task, stack);
    }
    if (stack->depth == MAX_AWAITED_RETURNS) {
        kernel_report_damage(probes->kernel);
        drop_returns(stack);
    }
    gva_t stack_pointer = call->registers->gpr[RSP];
    struct return_site *site =
        hook_site(probes, kernel_read_pointer(probes->kernel, stack_pointer));
    count_awaited(site, +1);
    stack->returns[stack->depth++] = (struct awaited_return){
        .site = site,
        .stack_pointer = stack_pointer + sizeof(gva_t),
        .callback = callback,
        .context = context,
    };
}

void probes_rehearse(struct probes *probes, const char *function, probe_entry_fn *callback,
                     void *context)
{
    const struct kernel *kernel = probes->kernel;
    gva_t target = kernel_symbol(kernel, function);
    gva_t start = kernel_symbol(kernel, "_stext");
    uint64_t size = min_u64(kernel_symbol(kernel, "_etext") - start, MAX_TEXT_SIZE);
    uint8_t code[GUEST_PAGE_SIZE + CALL_SIZE];
    for (gva_t page = start;
         page - start < size && kernel_try_read(kernel, page, code, sizeof(code));
         page += GUEST_PAGE_SIZE) {
        const uint8_t *end = code + GUEST_PAGE_SIZE;
        for (const uint8_t *call = code; (call = memchr(call, CALL_OPCODE, end - call)); call++) {
            int32_t distance;
            memcpy(&distance, call + 1, sizeof(distance));
            gva_t next = page + (call - code) + CALL_SIZE;
            /* It may skip the landing pad. */
            if (next + distance - target <= sizeof(uint32_t)) {
                struct return_site *site = hook_site(probes, next);
                site->rehearse = callback;
                site->rehearsal_context = context;
            }
        }
    }
}
