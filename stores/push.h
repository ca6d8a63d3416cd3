/* Copying a finished recording to stores, or whatever part of it they lack. */
#pragma once

#include "stores/delivery.h"

struct push_settings {
    struct placement placement;
    uint64_t timeout; /* it gives up when no object has been stored for this many nanoseconds */
    /* Is called a few times a second, unless it is NULL. */
    void (*show_progress)(void *context, uint64_t done, uint64_t total);
    void *context;
    const char *remedy; /* ends "NAME is not all stored, and " */
};

struct push_result {
    uint64_t recording;
    uint64_t size;
    uint64_t sent_objects;
    uint64_t sent_bytes;
};

/*
 * `fd` is a sealed recording that nobody is writing, and `name` is for messages. A store that may
 * not be listed is offered everything, and takes what it lacks.
 */
struct error *push_file(int fd, const char *name, const struct push_settings *settings,
                        struct push_result *result) MUST_CHECK;

/* For a file that is still to be made: fails if a store is seen to hold a recording already. */
struct error *push_check_vacant(const struct store_set *stores) MUST_CHECK;
