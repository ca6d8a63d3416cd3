/* The few paths that are most like a mistaken one. */
#pragma once

#include "base/util.h"

#define MAX_SUGGESTIONS 3

/* Zeroed apart from `wanted` at first. It borrows all strings. */
struct suggestions {
    const char *wanted;
    struct suggestion {
        const char *path;
        size_t distance;
    } best[MAX_SUGGESTIONS + 1];
    size_t count;
};

void suggestions_offer(struct suggestions *suggestions, const char *path);

/* "; did you mean A, B or C?", or "". The caller frees it. */
char *suggestions_text(const struct suggestions *suggestions);
