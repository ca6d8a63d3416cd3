/*
 * Every name that a file or a symbolic link ever had in a stream of events, for finding what a
 * user's path stands for. A zeroed struct is an empty catalog.
 */
#pragma once

#include "analyzers/events.h"
#include "analyzers/map.h"
#include "base/error.h"

struct catalog {
    struct map by_path;
};

/*
 * Receives a file that the path led to, perhaps more than once. `since` is when the guest made
 * that so, by a rename or a link, and zero if it always was.
 */
typedef void catalog_match_fn(void *context, object_id file, struct position since);

/* Ignores events that are not about names. */
void catalog_add(struct catalog *catalog, const struct guest_event *event);

/* Follows symbolic links in the absolute `path`. Fails if it never led to a file. */
struct error *catalog_find(const struct catalog *catalog, const char *path, catalog_match_fn *match,
                           void *context) MUST_CHECK;

void catalog_free(struct catalog *catalog);
