/*
 * Questions about a stored stream of events: where the data of some objects went, or came from.
 * The names of the whole stream count, even after `until`: a file can be read under one name, a
 * hard link say, long before the guest shows that it is the one that the user named.
 */
#pragma once

#include "analyzers/diffusion/answer.h"
#include "analyzers/diffusion/subject.h"
#include "analyzers/store/store.h"

struct question {
    enum question_direction direction;
    /* The secrets or the targets: at least one. Those with the same label are followed as one. */
    const struct subject *subjects;
    size_t subject_count;
    /* Objects that pass nothing on. A command means a process while it has that name. */
    const struct subject *declassifiers;
    size_t declassifier_count;
    uint64_t max_skew; /* between the machines' clocks, in nanoseconds */
};

struct question_source {
    struct store *store;
    const char *recording;
    struct position until; /* the last that counts, or POSITION_END */
};

/* Fails with ERROR_USAGE if there are too many labels. Needs no store. */
struct error *diffusion_check(const struct question *question) MUST_CHECK;

/* Takes one source a machine. Fails if a subject or a declassified file never existed on any. */
struct error *diffusion_ask(const struct question *question, const struct question_source *sources,
                            size_t source_count, struct answer **answer) MUST_CHECK;
