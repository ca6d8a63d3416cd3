/*
 * Where the content of secret files went. First the whole stream of events is collected, then it
 * is questioned. The order matters: a file can be read under one name, a hard link say, long
 * before the guest shows that it is the one that the user named.
 */
#pragma once

#include "analyzers/diffusion/propagation.h"
#include "base/error.h"

struct diffusion;

struct diffusion *diffusion_create(void);
void diffusion_destroy(struct diffusion *diffusion);

/* Where to send the events. */
struct event_sink diffusion_sink(struct diffusion *diffusion);

/* Whether the events so far show a file at each of the absolute `paths`. */
bool diffusion_knows(const struct diffusion *diffusion, const char *const *paths,
                     size_t path_count);

/* Ends the events that are traced. Later ones only help to tell which file a path stands for. */
void diffusion_cut(struct diffusion *diffusion);

/*
 * Runs the events so far through a new `propagation`, with every file that was ever at one of the
 * absolute `paths` as a secret. Fails, before any finding, if a path never led to a file.
 */
struct error *diffusion_trace(const struct diffusion *diffusion, const char *const *paths,
                              size_t path_count, struct propagation *propagation) MUST_CHECK;
