/* A module exists from the call of its init function until the kernel begins to free it. */
#include "analyzers/linux/detection/internal.h"

#include "base/alloc.h"

#include <stdlib.h>

#define MAX_PART_SIZE GIB

/* Modules come seldom enough to look each member up as it is read. */
static uint64_t get(const struct watch *watch, gva_t structure, const char *path)
{
    struct member member;
    if (!types_find_member(kernel_types(watch->kernel), path, &member)) {
        kernel_report_damage(watch->kernel);
        return 0;
    }
    return kernel_get_member(watch->kernel, structure, member);
}

/* Older kernels keep the parts in a row, and newer ones allocate each by itself. */
static struct range find_part(const struct watch *watch, gva_t module, enum module_part part)
{
    static const char *const kinds[] = {"MOD_TEXT", "MOD_RODATA", "MOD_RO_AFTER_INIT"};
    static const char *const ends[] = {
        "module.core_layout.text_size",
        "module.core_layout.ro_size",
        "module.core_layout.ro_after_init_size",
    };
    const struct types *types = kernel_types(watch->kernel);
    struct member memories;
    uint32_t index;
    if (types_find_member(types, "module.mem", &memories) &&
        types_find_enumerator(types, "mod_mem_type", kinds[part], &index)) {
        gva_t memory =
            module + memories.offset + (uint64_t)index * types_find_size(types, "module_memory");
        gva_t base = get(watch, memory, "module_memory.base");
        return (struct range){base, base + get(watch, memory, "module_memory.size")};
    }
    gva_t base = get(watch, module, "module.core_layout.base");
    return (struct range){
        base + (part == MODULE_TEXT ? 0 : get(watch, module, ends[part - 1])),
        base + get(watch, module, ends[part]),
    };
}

static struct known_module *add(struct watch *watch, gva_t address)
{
    struct known_module *module = map_get_u64(&watch->modules, address);
    if (module) {
        return module;
    }
    module = alloc_zeroed(sizeof(*module));
    module->address = address;
    kernel_read_string(watch->kernel, address + watch->layout[WATCH_MODULE_NAME].offset,
                       module->name, sizeof(module->name));
    for (enum module_part part = 0; part < MODULE_PART_COUNT; part++) {
        struct range range = find_part(watch, address, part);
        if (range.end - range.start <= MAX_PART_SIZE) {
            module->parts[part] = range;
        } else {
            kernel_report_damage(watch->kernel);
        }
    }
    map_put_u64(&watch->modules, address, module);
    guard_add_module(watch, module, MODULE_TEXT);
    guard_add_module(watch, module, MODULE_CONSTANTS);
    return module;
}

static bool is_in_state(const struct watch *watch, gva_t module, const char *name)
{
    uint32_t state;
    return types_find_enumerator(kernel_types(watch->kernel), "module_state", name, &state) &&
           watch_get(watch, module, WATCH_MODULE_STATE) == state;
}

static gva_t *read_list(const struct watch *watch, size_t *count)
{
    gva_t *modules = kernel_read_list(watch->kernel, watch->module_list, count);
    for (size_t i = 0; i < *count; i++) {
        modules[i] -= watch->layout[WATCH_MODULE_LIST].offset;
    }
    return modules;
}

void known_modules_adopt(struct watch *watch)
{
    size_t count;
    gva_t *listed = read_list(watch, &count);
    for (size_t i = 0; i < count; i++) {
        if (is_in_state(watch, listed[i], "MODULE_STATE_LIVE") ||
            is_in_state(watch, listed[i], "MODULE_STATE_COMING")) {
            add(watch, listed[i]);
        }
    }
    free(listed);
}

static void report_unlisted(const struct watch *watch, const struct known_module *module)
{
    struct finding finding =
        report_begin(watch, FINDING_HIDDEN_MODULE, kernel_running_task(watch->kernel),
                     "was running when a loaded module was found missing from the kernel's list");
    report_text(&finding, "module", "%s", module->name);
    report_address(&finding, "address", module->parts[MODULE_TEXT].start);
    report_send(watch, &finding);
}

void known_modules_patrol(struct watch *watch)
{
    size_t count;
    gva_t *listed = read_list(watch, &count);
    for (size_t i = 0; i < count; i++) {
        struct known_module *module = map_get_u64(&watch->modules, listed[i]);
        if (module) {
            module->listed_in = watch->patrol_count;
        }
    }
    free(listed);
    void **modules = map_values(&watch->modules);
    for (size_t i = 0; i < watch->modules.count; i++) {
        struct known_module *module = modules[i];
        bool is_unlisted = module->listed_in != watch->patrol_count;
        if (is_unlisted && !module->is_unlisted) {
            report_unlisted(watch, module);
        }
        module->is_unlisted = is_unlisted;
        /* The kernel is done writing this part by the time that it calls the module live. */
        if (!module->is_sealed && is_in_state(watch, module->address, "MODULE_STATE_LIVE")) {
            module->is_sealed = true;
            guard_add_module(watch, module, MODULE_SEALED);
        }
    }
    free(modules);
}

static void patrol_soon(void *context, uint64_t result)
{
    (void)result;
    struct watch *watch = context;
    watch->is_patrol_wanted = true;
}

static void on_start(void *context, const struct kernel_call *call)
{
    struct watch *watch = context;
    add(watch, call->arguments[0]);
    probes_await_return(watch->probes, call, patrol_soon, watch);
}

static void on_free(void *context, const struct kernel_call *call)
{
    struct watch *watch = context;
    struct known_module *module = map_take_u64(&watch->modules, call->arguments[0]);
    if (module) {
        guard_remove_module(watch, module);
        free(module);
    }
}

struct error *known_modules_attach(struct watch *watch)
{
    static const struct probe_spec probes[] = {
        {"do_init_module", on_start},
        {"module_arch_cleanup", on_free},
        {0},
    };
    return probes_add_all(watch->probes, probes, watch);
}
