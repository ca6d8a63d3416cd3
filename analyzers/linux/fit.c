#include "analyzers/linux/fit.h"

#include <string.h>

#define FIRST_TASK_NAME "swapper"
/* A few static variables share their names, so a symbol may be that of another. */
#define MISPLACED_ONE_IN 16

struct census {
    const struct kallsyms *symbols;
    uint64_t base;
    size_t count;
    size_t misplaced;
};

static void count_variable(void *context, const char *name, uint32_t offset)
{
    struct census *census = context;
    uint64_t address;
    census->count++;
    census->misplaced +=
        !kallsyms_find(census->symbols, name, &address) || address != census->base + offset;
}

static struct error *check_per_cpu(const struct kernel *kernel)
{
    struct census census = {
        .symbols = kernel_symbols(kernel),
        .base = kernel_symbol(kernel, "__per_cpu_start"),
    };
    types_visit_per_cpu(kernel_types(kernel), count_variable, &census);
    if (census.misplaced > census.count / MISPLACED_ONE_IN) {
        return error_new(ERROR_FAILED,
                         "%zu of its %zu per-CPU variables are elsewhere in the guest",
                         census.misplaced, census.count);
    }
    return NULL;
}

static struct error *check_first_task(const struct kernel *kernel)
{
    static const struct {
        enum field field;
        const char *target;
    } pointers[] = {
        {FIELD_TASK_LEADER, "init_task"},
        {FIELD_TASK_CRED, "init_cred"},
        {FIELD_TASK_FILES, "init_files"},
    };
    gva_t task = kernel_symbol(kernel, "init_task");
    char name[sizeof(FIRST_TASK_NAME) - 1];
    bool fits =
        kernel_try_read(kernel, kernel_member(kernel, task, FIELD_TASK_COMM), name, sizeof(name)) &&
        memcmp(name, FIRST_TASK_NAME, sizeof(name)) == 0;
    for (size_t i = 0; i < ARRAY_SIZE(pointers) && fits; i++) {
        gva_t pointer;
        fits = kernel_try_read(kernel, kernel_member(kernel, task, pointers[i].field), &pointer,
                               sizeof(pointer)) &&
               pointer == kernel_symbol(kernel, pointers[i].target);
    }
    return fits ? NULL
                : error_new(ERROR_FAILED, "its task_struct does not fit the guest's first task");
}

struct error *fit_check(const struct kernel *kernel)
{
    struct error *error = check_per_cpu(kernel);
    return error ? error : check_first_task(kernel);
}
