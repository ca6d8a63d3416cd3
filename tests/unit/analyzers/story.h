/*
 * Short ways to make up a stream of events, and to read the findings as text. Objects are single
 * letters: capitals are processes, and the rest are files. Each event has a position of its own.
 */
#pragma once

#include "analyzers/diffusion/diffusion.h"

struct story {
    struct store *store;
    uint64_t event_count;
};

/* Introduces the objects, and names each file after its letter: /s, for one. */
struct story story_begin(const char *objects);

void story_tell(struct story *story, struct guest_event event);
void story_name(struct story *story, char file, const char *path, bool is_new);
flow_id story_open(struct story *story, enum event_type type, char source, char destination);
void story_end_flow(struct story *story, enum event_type type, flow_id flow);
/* A transfer that completes at once. */
void story_move(struct story *story, char source, char destination);

/*
 * Traces `secret`, compares the findings or the error's message with `expected`, and frees the
 * story. Findings are written as in "add s, add P<s, gap P, remove P".
 */
void story_expect(struct story *story, const char *secret, const char *expected);
