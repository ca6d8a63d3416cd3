/* What the commands that read a recording without replaying it share. */
#pragma once

#include "proto/reader.h"

/* Opens a recording, and confines the process to reading it. */
struct error *reading_open(const char *path, struct reader **reader) MUST_CHECK;

/* "complete", "truncated" or "damaged", from how reading ended. NULL for any other failure. */
const char *reading_status(const struct error *error);
