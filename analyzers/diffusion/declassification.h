/* Decides which flows a question's declassifiers cut. */
#pragma once

#include "analyzers/diffusion/fleet.h"

/* Sets `is_declassified` in the fleet's flows. Fails if a declassifier names nothing. */
struct error *declassification_apply(const struct question *question,
                                     const struct fleet *fleet) MUST_CHECK;
