/* What the parts of the detector share. Each part adds its own probes, and frees its own state. */
#pragma once

#include "analyzers/linux/detection/detection.h"
#include "analyzers/linux/probes.h"
#include "analyzers/linux/process/system.h"
#include "analyzers/map.h"
#include "replayer/hooks.h"

#define MODULE_NAME_SIZE 64

enum watch_field {
    WATCH_TASK_ACTING_CRED,
    WATCH_TASK_EXIT_STATE,
    WATCH_CRED_EUID,
    WATCH_CRED_SUID,
    WATCH_CRED_FSUID,
    WATCH_CRED_PERMITTED,
    WATCH_CRED_EFFECTIVE,
    WATCH_CRED_NAMESPACE,
    WATCH_BINPRM_CRED,
    WATCH_PID_TABLE,
    WATCH_NODE_SHIFT,
    WATCH_NODE_SLOTS,
    WATCH_INODE_OWNER,
    WATCH_INODE_WRITERS,
    WATCH_PAGE_HEAD,
    WATCH_PAGE_MAPPING,
    WATCH_MODULE_LIST,
    WATCH_MODULE_NAME,
    WATCH_MODULE_STATE,
    WATCH_FIELD_COUNT,
};

struct range {
    uint64_t start;
    uint64_t end;
};

static inline bool range_has(struct range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

struct privileges {
    uint32_t uid;
    uint32_t euid;
    uint32_t suid;
    uint32_t fsuid;
    uint64_t capabilities;
    bool is_in_first_namespace; /* elsewhere, capabilities give no power over the machine */
};

/* A thread that exists, whatever the kernel's lists say. */
struct known_task {
    struct watch *watch;
    gva_t address;
    struct position program_start; /* of its last exec, or its parent's */

    struct privileges privileges; /* as last seen */
    gva_t approved_cred;          /* what a permitted call is about to give it */
    bool runs_setuid_root;        /* the program that it is about to execute */
    bool is_changing_cred;

    uint64_t listed_in; /* the last patrol that found it in the list */
    bool is_unlisted;
    bool lacks_pid;
};

enum module_part {
    MODULE_TEXT,
    MODULE_CONSTANTS,
    MODULE_SEALED, /* read-only once the module has started */
    MODULE_PART_COUNT,
};

struct known_module {
    gva_t address;
    char name[MODULE_NAME_SIZE];
    struct range parts[MODULE_PART_COUNT];
    uint64_t listed_in;
    bool is_unlisted;
    bool is_sealed;
};

struct guest_moment {
    uint64_t branches;
    uint64_t nanoseconds;
};

/* The detector's knowledge of one boot. */
struct watch {
    struct finding_sink sink;
    struct replay *replay;
    struct kernel *kernel;
    struct probes *probes;
    struct system *system;
    struct member layout[WATCH_FIELD_COUNT];
    struct range image; /* the kernel's, without modules */
    gva_t first_task;
    gva_t first_user_namespace;
    gva_t first_pid_namespace;
    gva_t module_list;

    struct map tasks;   /* by address */
    struct map modules; /* by address */
    uint64_t patrol_count;
    struct guest_moment last_chance; /* for a patrol */
    bool is_patrol_wanted;
    struct hook *privilege_hook;

    struct guard *guard;
    struct code_watch *code;
    struct origins *origins;
};

/* watch.c */
struct error *watch_open(struct watch *watch) MUST_CHECK;
uint64_t watch_get(const struct watch *watch, gva_t structure, enum watch_field field);

/*
 * Whether the branch count or the time has passed a multiple of its period since `last`, which
 * becomes the present. So what is due does not depend on where the analysis began.
 */
bool watch_passes_beat(const struct watch *watch, struct guest_moment *last,
                       struct guest_moment period);

/* For the entry of a function: where it was called from. */
gva_t watch_caller(const struct watch *watch, const struct kernel_call *call);

/* report.c. A finding is begun, given its evidence, and sent, which frees that. */
struct finding report_begin(const struct watch *watch, enum finding_kind kind, gva_t task,
                            const char *summary);
void report_text(struct finding *finding, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);
void report_number(struct finding *finding, const char *name, uint64_t number);
void report_address(struct finding *finding, const char *name, uint64_t address);
void report_bytes(struct finding *finding, const char *name, const uint8_t *bytes, size_t size);

/* As "symbol+0x10" or "[module]+0x10", or else as a plain address. */
void report_place(const struct watch *watch, struct finding *finding, const char *name,
                  gva_t address);
void report_send(const struct watch *watch, struct finding *finding);

/* tasks.c: which tasks exist, and patrols that compare them with the kernel's lists. */
struct error *tasks_attach(struct watch *watch) MUST_CHECK;
void tasks_detach(struct watch *watch);

/* NULL for the idle task, and for one that is dead. */
struct known_task *tasks_find(struct watch *watch, gva_t address);

/* modules.c */
struct error *known_modules_attach(struct watch *watch) MUST_CHECK;
void known_modules_adopt(struct watch *watch);
void known_modules_patrol(struct watch *watch);

/* privileges.c */
struct error *privileges_attach(struct watch *watch) MUST_CHECK;
struct privileges privileges_of_task(const struct watch *watch, gva_t task);

/* Outside system calls, a task must also act with no more than its own credentials. */
void privileges_check(struct known_task *task, bool is_in_user_mode);

/* guard.c: the kernel's code and constants. */
struct error *guard_attach(struct watch *watch) MUST_CHECK;
void guard_detach(struct watch *watch);
void guard_add_module(struct watch *watch, const struct known_module *module,
                      enum module_part part);
void guard_remove_module(struct watch *watch, const struct known_module *module);
void guard_note_store(struct watch *watch, const struct audit_event *event);
void guard_note_entry(struct watch *watch, const struct audit_event *event);
void guard_patrol(struct watch *watch);

/* origins.c: how code came to be in a page. */
enum origin_kind {
    ORIGIN_INSTALLED, /* a file from before the program's time, or the kernel's own */
    ORIGIN_PRIVATE,
    ORIGIN_SHARED,
    ORIGIN_FILE,
    ORIGIN_DRIVER,
};

struct origin {
    enum origin_kind kind;
    const struct actor *writer; /* if it is known */
};

struct error *origins_attach(struct watch *watch) MUST_CHECK;
void origins_detach(struct watch *watch);
struct origin origins_find(struct watch *watch, gva_t task, gpa_t physical);

/* code.c: written code that runs. */
struct error *code_attach(struct watch *watch) MUST_CHECK;
void code_detach(struct watch *watch);
void code_examine(struct watch *watch, gva_t address);
