/*
 * Gives a deadline to a store whose calls may never return, as on a mount that hangs. Each request
 * runs on a thread of its own, and fails once it has stood still for too long. The thread cannot be
 * stopped, so the request may yet take effect, and until it has ended all others fail at once.
 */
#pragma once

#include "stores/backend.h"

/* Takes `inner`, which is a kind's own struct. `limit` is in nanoseconds. */
struct store *watchdog_create(struct store *inner, uint64_t limit);
