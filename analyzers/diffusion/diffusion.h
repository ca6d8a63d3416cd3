/*
 * Where the content of secret files went. It takes the whole stream of events to tell which files
 * those are: one can be read under one name, a hard link say, long before the guest shows that it
 * is the one that the user named.
 */
#pragma once

#include "analyzers/diffusion/propagation.h"
#include "analyzers/store/store.h"

/*
 * Runs the events up to `until` through a new `propagation`, with every file that was ever at one
 * of the absolute `paths` as a secret. Fails, before any finding, if a path never led to a file.
 */
struct error *diffusion_trace(struct store *store, struct position until, const char *const *paths,
                              size_t path_count, struct propagation *propagation) MUST_CHECK;
