/*
 * An answer as a graph, on stdout. `ending` says why the trace stops short of what was asked, or is
 * NULL: these reports are passed on without the command's exit status, so they must say so too.
 */
#pragma once

#include "analyzers/diffusion/answer.h"
#include "cli/graph/graphviz.h"

void graph_print_html(const struct answer *answer, const char *ending);
void graph_print_prov(const struct answer *answer, const char *ending);
void graph_print_dot(const struct answer *answer, const char *ending);
struct error *graph_print_svg(const struct answer *answer, const char *ending,
                              struct graphviz *graphviz) MUST_CHECK;
