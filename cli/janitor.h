/*
 * Removes a new file unless told to keep it, even if this process is killed first. A confined
 * process cannot remove files, so the janitor is a child process, started before the sandbox.
 */
#pragma once

#include "base/error.h"

/* A zeroed struct watches nothing, and may be finished. */
struct janitor {
    bool is_watching;
    int socket;
};

/* Call before any thread is started. A failure removes the file. */
struct error *janitor_start(struct janitor *janitor, const char *path) MUST_CHECK;

/* Returns once the janitor has done its work. */
void janitor_finish(struct janitor *janitor, bool keep_file);
