/*
 * A replay that goes by parts; see parts.h. While the replay's `stop` is set, it stands there, and
 * its machine is somewhere behind. Private to this folder.
 */
#pragma once

#include "replayer/sights.h"
#include "replayer/state.h"

/* In place of replay_go(). */
void merge_run(struct merge *merge, struct destination destination);
void merge_destroy(struct merge *merge);

/*
 * Brings the machine to the replay's position, if it is behind. Hooks may do that, so a failure
 * goes to the options' `give_up`.
 */
void merge_catch_up(const struct replay *constant);

/* Gives a page from the part, or NULL if there is none. If this fails, ask the machine. */
bool merge_recall(const struct replay *replay, struct place place, const uint8_t **page);

/* The same for bytes from `offset` on. It fails if any is not there. */
bool merge_recall_range(const struct replay *replay, enum place_kind kind, uint64_t space,
                        uint64_t offset, void *data, size_t size);
