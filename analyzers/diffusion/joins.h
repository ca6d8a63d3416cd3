/* Joins the sockets of different machines by the messages that went between them. */
#pragma once

#include "analyzers/diffusion/fleet.h"

/*
 * Clocks differ, so a cut by time can hold an arrival and not its departure. This moves each
 * source's `until` on to the last departure of anything that has arrived by the others'.
 */
struct error *joins_align_cuts(struct question_source *sources, size_t count,
                               uint64_t max_skew) MUST_CHECK;

/* Makes the merged timeline and the transits of a fleet whose machines are loaded. */
struct error *joins_make(struct fleet *fleet, const struct question_source *sources,
                         uint64_t max_skew) MUST_CHECK;
