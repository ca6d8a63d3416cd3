/* The sandbox, as every command enters it once its files are open. */
#pragma once

#include "base/sandbox.h"

/* On a host that has no sandbox, this says so in one line and the command goes on. */
void confine(enum sandbox_profile profile);
