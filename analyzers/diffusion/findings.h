/* Turns crossings into the objects and findings of an answer, with the names of their time. */
#pragma once

#include "analyzers/diffusion/propagation.h"

/*
 * `answer` has its direction, labels and machine, and has taken over the timeline's arena.
 * Everything is shown.
 */
void findings_build(struct answer *answer, const struct timeline *timeline,
                    const struct crossings *crossings);
