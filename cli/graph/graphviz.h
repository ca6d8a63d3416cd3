/*
 * Graphviz's `dot` as a child process. A confined process can start none, so it is started before
 * the sandbox, and waits for its graph.
 */
#pragma once

#include "base/error.h"

/* A zeroed struct has no child, and may be stopped. */
struct graphviz {
    bool is_running;
    int input;
    int output;
};

/* Call before any thread is started or any evidence is opened. */
struct error *graphviz_start(struct graphviz *graphviz) MUST_CHECK;

/* Prints the one graph in `dot` on stdout as SVG, or prints nothing and fails. */
struct error *graphviz_print_svg(struct graphviz *graphviz, const char *dot) MUST_CHECK;

void graphviz_stop(struct graphviz *graphviz);
