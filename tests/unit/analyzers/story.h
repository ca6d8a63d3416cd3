/*
 * Short ways to make up a stream of events, and to read the findings as text. Objects are single
 * letters: capitals are processes, and the rest are files. Each event has a position of its own.
 */
#pragma once

#include "analyzers/diffusion/diffusion.h"

struct story {
    struct store *store;
    uint64_t event_count;
    uint64_t time; /* of the events to come */
    bool is_finished;
    /* Of the questions. */
    struct position until;
    const char *declassifier;
};

/* Introduces the objects, and names each file after its letter: /s, for one. */
struct story story_begin(const char *objects);

void story_tell(struct story *story, struct guest_event event);
void story_describe(struct story *story, char object, struct object_facts facts, const char *path);
void story_name(struct story *story, char file, const char *path, bool is_new);
flow_id story_open(struct story *story, enum event_type type, char source, char destination);
void story_end_flow(struct story *story, enum event_type type, flow_id flow);
/* A transfer that completes at once. */
void story_move(struct story *story, char source, char destination);

/* Ends the events, if need be. Spaces separate the subjects. */
struct error *story_ask(struct story *story, enum question_direction direction,
                        const char *subjects, struct answer **answer);

/*
 * These ask, compare the findings or the error's message with `expected`, and free the story.
 * Findings are written as in "add s, add P<s, gap P, remove P", or backwards "add s>P", with their
 * labels if there are several.
 */
void story_expect(struct story *story, const char *secrets, const char *expected);
void story_expect_origins(struct story *story, const char *targets, const char *expected);
