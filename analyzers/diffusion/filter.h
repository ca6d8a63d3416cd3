/* Chooses what an answer shows. It never changes where the data went, and never cuts a chain. */
#pragma once

#include "analyzers/diffusion/answer.h"

struct period {
    struct position since;
    struct position until;
};

/* A finding must pass every part. A list passes if it is empty or if any of its items matches. */
struct filter {
    const struct period *periods; /* by machine */
    const uint32_t *pids;
    size_t pid_count;
    const char *const *commands;
    size_t command_count;
    const char *const *paths; /* files, directories or globs */
    size_t path_count;
};

/* Keeps what passes, every gap, and, marked as not shown, all that their chains need. */
void filter_apply(const struct filter *filter, struct answer *answer);
