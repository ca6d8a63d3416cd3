/*
 * A stream of events, kept compressed in memory so that it can be gone through more than once.
 * A zeroed struct is an empty journal.
 */
#pragma once

#include "analyzers/events.h"
#include "base/buffer.h"

struct journal {
    struct buffer *blocks; /* compressed */
    size_t block_count;
    size_t block_capacity;
    struct buffer tail;
};

void journal_append(struct journal *journal, const struct guest_event *event);
void journal_play(const struct journal *journal, struct event_sink sink);
void journal_free(struct journal *journal);
