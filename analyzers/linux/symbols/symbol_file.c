#include "analyzers/linux/symbols/symbol_file.h"

#include "analyzers/linux/symbols/elf_writer.h"
#include "analyzers/linux/symbols/modules.h"
#include "analyzers/linux/symbols/orc.h"
#include "base/alloc.h"
#include "base/escape.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Nothing is this large but the gap between one part of the address space and the next. */
#define MAX_SYMBOL_SIZE (16 * MIB)
/* Names the padding before a function. Such symbols would only make the file larger. */
#define PADDING_PREFIX "__pfx_"

struct symbol_list {
    const struct kernel *kernel;
    struct elf_symbol *items;
    size_t count;
    size_t capacity;
};

static void append(struct symbol_list *list, const char *name, struct elf_symbol symbol)
{
    symbol.name = escape_for_terminal(name);
    list->items = alloc_grow(list->items, &list->capacity, list->count + 1, sizeof(symbol));
    list->items[list->count++] = symbol;
}

/*
 * GCC renames a function whose arguments it changes (.isra.0, .constprop.0), so such a copy also
 * gets its source name. A piece that is split off (.part.0) gets it only if the rest was inlined,
 * and an unlikely branch (.cold) never, since a breakpoint would then stop twice in one call.
 */
static void add_source_name(struct symbol_list *list, const char *name, struct elf_symbol symbol)
{
    const char *suffix = strchr(name, '.');
    if (!symbol.is_function || !suffix || suffix == name || strstr(suffix, ".cold")) {
        return;
    }
    char *source_name = alloc_format("%.*s", (int)(suffix - name), name);
    if (!strstr(suffix, ".part") || !kernel_symbol(list->kernel, source_name)) {
        symbol.is_global = false;
        append(list, source_name, symbol);
    }
    free(source_name);
}

static void add_symbol(void *context, const struct kallsyms_symbol *found, uint64_t size)
{
    if (!found->name[0] || strncmp(found->name, PADDING_PREFIX, strlen(PADDING_PREFIX)) == 0) {
        return;
    }
    int type = tolower((uint8_t)found->type);
    struct elf_symbol symbol = {
        .address = found->address,
        .size = size <= MAX_SYMBOL_SIZE ? size : 0,
        .is_function = type == 't' || type == 'w',
        .is_global = type != found->type,
    };
    append(context, found->name, symbol);
    add_source_name(context, found->name, symbol);
}

/* kallsyms has no sizes, so a symbol reaches to the next. */
static void add_kernel_symbols(struct symbol_list *list)
{
    size_t count;
    const struct kallsyms_symbol *all = kallsyms_all(kernel_symbols(list->kernel), &count);
    for (size_t i = 0, next = 0; i < count; i++) {
        while (next < count && all[next].address <= all[i].address) {
            next++;
        }
        add_symbol(list, &all[i], next < count ? all[next].address - all[i].address : 0);
    }
}

static struct orc_table kernel_orc_table(const struct kernel *kernel)
{
    gva_t addresses = kernel_symbol(kernel, "__start_orc_unwind_ip");
    return (struct orc_table){
        .addresses = addresses,
        .entries = kernel_symbol(kernel, "__start_orc_unwind"),
        .count = (kernel_symbol(kernel, "__stop_orc_unwind_ip") - addresses) / sizeof(int32_t),
    };
}

void symbol_file_build(const struct kernel *kernel, struct buffer *file)
{
    struct symbol_list list = {.kernel = kernel};
    struct orc_converter unwinding = {0};
    add_kernel_symbols(&list);
    orc_convert(&unwinding, kernel, kernel_orc_table(kernel));

    size_t module_count;
    struct module *modules = modules_list(kernel, &module_count);
    for (size_t i = 0; i < module_count; i++) {
        modules_visit_symbols(kernel, &modules[i], add_symbol, &list);
        orc_convert(&unwinding, kernel, modules[i].unwinding);
    }
    free(modules);

    elf_write_symbols(kernel_symbol(kernel, "_text"), list.items, list.count,
                      &unwinding.debug_frame, file);
    for (size_t i = 0; i < list.count; i++) {
        free(list.items[i].name);
    }
    free(list.items);
    buffer_free(&unwinding.debug_frame);
}
