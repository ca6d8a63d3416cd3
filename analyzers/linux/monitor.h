/*
 * Where an analyzer of Linux starts. A monitor watches a replay from its beginning, and finds
 * each kernel that boots there before any of the guest's programs could have tampered with it.
 * A kernel that cannot be analysed stops the replay with an error.
 */
#pragma once

#include "analyzers/linux/probes.h"

struct monitor;

struct monitor_client {
    void *context;
    /* A kernel is starting, and has created no task yet. The place to add probes. */
    struct error *(*attach)(void *context, struct kernel *kernel, struct probes *probes);
    /* The machine was reset. The kernel and its probes are gone, and cannot be read. */
    void (*detach)(void *context);
    kernel_damage_fn *report_damage;
    const struct types *spare_types; /* as for kernel_open() */
};

/* The monitor borrows the replay. */
struct monitor *monitor_create(struct replay *replay, struct monitor_client client);
void monitor_destroy(struct monitor *monitor);

bool monitor_has_found_kernel(const struct monitor *monitor);

/* Whether it stopped the replay, at a kernel that it cannot analyse. */
bool monitor_has_given_up(const struct monitor *monitor);
