/* The kernel's members and symbols that the detector needs. */
#include "analyzers/linux/detection/internal.h"

static const char *const field_names[WATCH_FIELD_COUNT] = {
    [WATCH_TASK_ACTING_CRED] = "task_struct.cred",
    [WATCH_TASK_EXIT_STATE] = "task_struct.exit_state",
    [WATCH_CRED_EUID] = "cred.euid",
    [WATCH_CRED_SUID] = "cred.suid",
    [WATCH_CRED_FSUID] = "cred.fsuid",
    [WATCH_CRED_PERMITTED] = "cred.cap_permitted",
    [WATCH_CRED_EFFECTIVE] = "cred.cap_effective",
    [WATCH_CRED_NAMESPACE] = "cred.user_ns",
    [WATCH_BINPRM_CRED] = "linux_binprm.cred",
    [WATCH_PID_TABLE] = "pid_namespace.idr.idr_rt.xa_head",
    [WATCH_NODE_SHIFT] = "xa_node.shift",
    [WATCH_NODE_SLOTS] = "xa_node.slots",
    [WATCH_INODE_OWNER] = "inode.i_uid",
    [WATCH_INODE_WRITERS] = "inode.i_writecount",
    [WATCH_PAGE_HEAD] = "page.compound_head",
    [WATCH_PAGE_MAPPING] = "page.mapping",
    [WATCH_MODULE_LIST] = "module.list",
    [WATCH_MODULE_NAME] = "module.name",
    [WATCH_MODULE_STATE] = "module.state",
};

static struct error *find_symbols(struct watch *watch)
{
    const struct {
        const char *name;
        gva_t *address;
    } symbols[] = {
        {"_text", &watch->image.start},
        {"_end", &watch->image.end},
        {"init_task", &watch->first_task},
        {"init_user_ns", &watch->first_user_namespace},
        {"init_pid_ns", &watch->first_pid_namespace},
        {"modules", &watch->module_list},
    };
    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
        *symbols[i].address = kernel_symbol(watch->kernel, symbols[i].name);
        if (!*symbols[i].address) {
            return error_new(ERROR_FAILED, "it has no symbol %s", symbols[i].name);
        }
    }
    return NULL;
}

struct error *watch_open(struct watch *watch)
{
    struct error *error = types_find_members(kernel_types(watch->kernel), field_names,
                                             WATCH_FIELD_COUNT, watch->layout);
    if (!error) {
        error = find_symbols(watch);
    }
    return error ? error : system_open(watch->kernel, &watch->system);
}

uint64_t watch_get(const struct watch *watch, gva_t structure, enum watch_field field)
{
    return kernel_get_member(watch->kernel, structure, watch->layout[field]);
}

gva_t watch_caller(const struct watch *watch, const struct kernel_call *call)
{
    return kernel_read_pointer(watch->kernel, call->registers->gpr[RSP]);
}

bool watch_passes_beat(const struct watch *watch, struct guest_moment *last,
                       struct guest_moment period)
{
    struct guest_moment before = *last;
    *last = (struct guest_moment){replay_position(watch->replay).branches,
                                  replay_elapsed(watch->replay)};
    return last->branches / period.branches != before.branches / period.branches ||
           last->nanoseconds / period.nanoseconds != before.nanoseconds / period.nanoseconds;
}
