/* Joins the sockets of different machines by the messages that went between them. */
#pragma once

#include "analyzers/diffusion/fleet.h"

/* Makes the merged timeline and the transits of a fleet whose machines are loaded. */
struct error *joins_make(struct fleet *fleet, const struct question_source *sources,
                         uint64_t max_skew) MUST_CHECK;
