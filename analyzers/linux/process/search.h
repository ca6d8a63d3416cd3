/* Finding the process that a user means by a PID or a name, anywhere in a recording. */
#pragma once

#include "analyzers/linux/boots.h"
#include "analyzers/linux/process/process.h"

struct process_query {
    uint32_t pid;     /* used if `name` is NULL */
    const char *name; /* compared as far as the kernel keeps it */
};

/*
 * Finds the oldest process that matches now. If none does, it runs the replay to where the next
 * one gets that PID or executes a program of that name, or failing that the first. After a failure
 * the replay can be anywhere.
 */
struct error *process_search(struct boots *boots, struct process_query query,
                             const struct system **system, struct process *process) MUST_CHECK;
