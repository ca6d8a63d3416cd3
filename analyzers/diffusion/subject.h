/* What a user can name in a question, and the objects that it stands for. */
#pragma once

#include "analyzers/diffusion/catalog.h"
#include "analyzers/diffusion/timeline.h"

enum subject_kind {
    SUBJECT_PATH,       /* a file, a directory or a glob */
    SUBJECT_PID,        /* process:NUMBER */
    SUBJECT_COMMAND,    /* process:NAME */
    SUBJECT_CONNECTION, /* connection:ADDRESS:PORT, without either part, or a Unix socket's name */
    SUBJECT_OBJECT,     /* object:ID */
};

/* The strings are borrowed from the text that was parsed. */
struct subject {
    enum subject_kind kind;
    const char *name; /* what follows the prefix */
    uint64_t number;
    const char *label; /* not terminated */
    size_t label_length;
    const char *machine; /* not terminated; NULL for any */
    size_t machine_length;
};

/* Parses [LABEL=][MACHINE:]SUBJECT. Without a label, the text is its own. Fails with ERROR_USAGE.
 */
struct error *subject_parse(const char *text, struct subject *subject) MUST_CHECK;

/* Whether the subject names that machine, or none. */
bool subject_may_be_on(const struct subject *subject, const struct answer_machine *machine);

/* Whether a process has the name, or as much of it as a kernel keeps. */
bool actor_is_called(const struct actor *actor, const char *name);

struct subject_search {
    const struct timeline *timeline;
    const struct catalog *catalog;
    /*
     * Forwards a name stands for all that ever had it, and a socket or terminal for what comes in.
     * Backwards a path or a PID stands for the last that had it, and the others for what goes out.
     */
    enum question_direction direction;
    /* Receives an object and the step from which it is meant, perhaps more than once. */
    void (*match)(void *context, node_index node, step_index since);
    void *context;
};

/* Fails if there is no such thing. A file that comes after the timeline's end is no failure. */
struct error *subject_find(const struct subject_search *search,
                           const struct subject *subject) MUST_CHECK;
