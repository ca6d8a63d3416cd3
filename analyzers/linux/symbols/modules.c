#include "analyzers/linux/symbols/modules.h"

#include "base/alloc.h"

#include <elf.h>
#include <stdlib.h>

#define MAX_MODULES 2048
#define MAX_SYMBOLS (1U << 20) /* in all modules together */
#define MAX_NAME_SIZE 512

/* There are few enough modules to look each member up as it is read. One that is missing is 0. */
static uint64_t get(const struct kernel *kernel, gva_t structure, const char *path)
{
    uint64_t value = 0;
    struct member member;
    if (structure && types_find_member(kernel_types(kernel), path, &member)) {
        kernel_read(kernel, structure + member.offset, &value, min_u64(member.size, sizeof(value)));
    }
    return value;
}

static struct module read_module(const struct kernel *kernel, gva_t module)
{
    gva_t table = get(kernel, module, "module.kallsyms");
    return (struct module){
        .symbols = get(kernel, table, "mod_kallsyms.symtab"),
        .names = get(kernel, table, "mod_kallsyms.strtab"),
        .types = get(kernel, table, "mod_kallsyms.typetab"),
        .symbol_count = get(kernel, table, "mod_kallsyms.num_symtab"),
        .unwinding.addresses = get(kernel, module, "module.arch.orc_unwind_ip"),
        .unwinding.entries = get(kernel, module, "module.arch.orc_unwind"),
        .unwinding.count = get(kernel, module, "module.arch.num_orcs"),
    };
}

struct module *modules_list(const struct kernel *kernel, size_t *count)
{
    *count = 0;
    struct member link;
    gva_t head = kernel_symbol(kernel, "modules");
    if (!head || !types_find_member(kernel_types(kernel), "module.list", &link)) {
        return NULL;
    }
    gva_t *links = kernel_read_list(kernel, head, count);
    *count = min_u64(*count, MAX_MODULES);
    struct module *modules = alloc_resize(NULL, *count, sizeof(*modules));
    size_t allowance = MAX_SYMBOLS;
    for (size_t i = 0; i < *count; i++) {
        modules[i] = read_module(kernel, links[i] - link.offset);
        modules[i].symbol_count = min_u64(modules[i].symbol_count, allowance);
        allowance -= modules[i].symbol_count;
    }
    free(links);
    return modules;
}

void modules_visit_symbols(const struct kernel *kernel, const struct module *module,
                           module_symbol_fn *visit, void *context)
{
    for (size_t i = 0; i < module->symbol_count; i++) {
        Elf64_Sym entry;
        kernel_read(kernel, module->symbols + i * sizeof(entry), &entry, sizeof(entry));
        if (entry.st_shndx == SHN_UNDEF || entry.st_shndx >= SHN_LORESERVE || entry.st_size == 0) {
            continue;
        }
        char name[MAX_NAME_SIZE];
        struct kallsyms_symbol symbol = {.address = entry.st_value, .name = name};
        kernel_read_string(kernel, module->names + entry.st_name, name, sizeof(name));
        kernel_read(kernel, module->types + i, &symbol.type, sizeof(symbol.type));
        visit(context, &symbol, entry.st_size);
    }
}
