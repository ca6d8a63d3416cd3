/* The forms in which `trace` prints on stdout. */
#pragma once

#include "analyzers/diffusion/propagation.h"

struct trace_report {
    void (*print_finding)(const struct finding *finding);
    /* One entry of --list. */
    void (*print_holder)(const struct holder *holder);
    /* After the last finding, or NULL. */
    void (*print_summary)(const struct holder *const *history, size_t count, size_t gap_count);
};

extern const struct trace_report trace_text_report;
extern const struct trace_report trace_jsonl_report;

static inline const char *finding_name(enum finding_type type)
{
    static const char *const names[] = {
        [FINDING_ADD] = "add",       [FINDING_FLOW] = "flow", [FINDING_RENAME] = "rename",
        [FINDING_REMOVE] = "remove", [FINDING_GAP] = "gap",
    };
    return names[type];
}

static inline const char *object_kind_name(enum object_kind kind)
{
    static const char *const names[] = {
        [OBJECT_PROCESS] = "process", [OBJECT_FILE] = "file", [OBJECT_PIPE] = "pipe",
        [OBJECT_SOCKET] = "socket",   [OBJECT_IPC] = "ipc",   [OBJECT_TERMINAL] = "terminal",
    };
    return names[kind];
}
