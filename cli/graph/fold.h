/*
 * Gathers alike objects into folds, each drawn as one box, so that a graph stays readable however
 * many objects it has. What counts as alike is loosened until few enough boxes are left.
 */
#pragma once

#include "cli/graph/caption.h"

struct fold {
    size_t index;
    size_t size;
    const struct holder *example;
    struct caption caption;
};

struct folding {
    struct fold *folds;
    size_t fold_count;
    /* By the index of an object. NULL for one that is drawn by itself. */
    struct fold **fold_of;
};

struct folding folding_make(const struct answer *answer);
void folding_free(struct folding *folding);
