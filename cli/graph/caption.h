/* What a graph says of an object, and where it hangs it. */
#pragma once

#include "analyzers/diffusion/answer.h"

/* Two lines, escaped as for a terminal. */
struct caption {
    char *title;  /* a path, a command or an address */
    char *detail; /* what tells it from others of that title */
};

/* Takes over two strings that are not yet escaped. */
struct caption caption_from_raw(char *title, char *detail);
struct caption caption_of(const struct appearance *appearance);
void caption_free(struct caption *caption);

/* The object one step nearer to a secret or a target, by the first chain to reach it, or NULL. */
const struct holder *graph_parent(const struct holder *holder);

/* A secret or a target. */
bool graph_is_root(const struct holder *holder);

/* What an edge is labelled with: its operation, and between machines the evidence too. */
const char *caption_operation(const struct finding *finding);
