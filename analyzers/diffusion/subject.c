#include "analyzers/diffusion/subject.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "_.-"
#define MAX_NUMBER_LENGTH 18

static bool take_prefix(const char **text, const char *prefix)
{
    size_t length = strlen(prefix);
    bool has_prefix = strncmp(*text, prefix, length) == 0 && (*text)[length];
    *text += has_prefix ? length : 0;
    return has_prefix;
}

static bool is_number(const char *text)
{
    size_t length = strspn(text, DIGITS);
    return !text[length] && length <= MAX_NUMBER_LENGTH;
}

static bool parse_name(const char *name, struct subject *subject)
{
    if (*name == '/') {
        subject->kind = SUBJECT_PATH;
    } else if (take_prefix(&name, "process:")) {
        subject->kind = is_number(name) ? SUBJECT_PID : SUBJECT_COMMAND;
    } else if (take_prefix(&name, "connection:")) {
        subject->kind = SUBJECT_CONNECTION;
    } else if (take_prefix(&name, "object:") && is_number(name)) {
        subject->kind = SUBJECT_OBJECT;
    } else {
        return false;
    }
    subject->name = name;
    subject->number = is_number(name) ? strtoull(name, NULL, 10) : 0;
    return true;
}

struct error *subject_parse(const char *text, struct subject *subject)
{
    size_t length = strspn(text, LABEL_CHARACTERS);
    bool has_label = length > 0 && text[length] == '=';
    const char *name = has_label ? text + length + 1 : text;
    *subject = (struct subject){.label = text, .label_length = has_label ? length : strlen(text)};
    if (parse_name(name, subject)) {
        return NULL;
    }
    const char *colon = strchr(name, ':');
    if (colon && colon > name && parse_name(colon + 1, subject)) {
        subject->machine = name;
        subject->machine_length = colon - name;
        return NULL;
    }
    return error_new(ERROR_USAGE,
                     "'%s' is not an absolute path in the guest, process:PID, process:NAME, "
                     "connection:ADDRESS or object:ID",
                     text);
}

bool subject_may_be_on(const struct subject *subject, const struct answer_machine *machine)
{
    const char *const names[] = {machine->name, machine->recording};
    bool is_named = !subject->machine;
    for (size_t i = 0; i < ARRAY_SIZE(names) && !is_named; i++) {
        is_named = strlen(names[i]) == subject->machine_length &&
                   memcmp(names[i], subject->machine, subject->machine_length) == 0;
    }
    return is_named;
}

bool actor_is_called(const struct actor *actor, const char *name)
{
    return strncmp(actor->command, name, COMMAND_SIZE - 1) == 0;
}

/* `name` is all of the endpoint, its address alone, or a colon and its port. */
static bool is_endpoint(const char *endpoint, const char *name)
{
    const char *port = strrchr(endpoint, ':');
    if (strcmp(endpoint, name) == 0 || (port && strcmp(port, name) == 0)) {
        return true;
    }
    size_t length = strlen(name);
    if (*endpoint == '[' && *name != '[') {
        return strncmp(endpoint + 1, name, length) == 0 && endpoint[1 + length] == ']';
    }
    return strncmp(endpoint, name, length) == 0 && endpoint + length == port;
}

static bool fits(const struct subject_search *search, const struct subject *subject,
                 const struct note *note)
{
    const struct object_facts *facts = &note->appearance->facts;
    bool faces_right_way =
        facts->kind == OBJECT_FILE ||
        facts->direction != (search->direction == QUESTION_FORWARDS ? DIRECTION_OUT : DIRECTION_IN);
    switch (subject->kind) {
    case SUBJECT_PATH:
        return faces_right_way && note->appearance->path &&
               strcmp(note->appearance->path, subject->name) == 0;
    case SUBJECT_PID:
        return facts->kind == OBJECT_PROCESS && facts->process.pid == subject->number;
    case SUBJECT_COMMAND:
        return facts->kind == OBJECT_PROCESS && actor_is_called(&facts->process, subject->name);
    case SUBJECT_CONNECTION:
        return facts->kind == OBJECT_SOCKET && faces_right_way &&
               (is_endpoint(facts->remote, subject->name) ||
                is_endpoint(facts->local, subject->name));
    case SUBJECT_OBJECT:
        return note->object == subject->number;
    }
    return false;
}

/* Returns whether any object was ever described as the subject. */
static bool find_described(const struct subject_search *search, const struct subject *subject)
{
    bool wants_last = search->direction == QUESTION_BACKWARDS &&
                      (subject->kind == SUBJECT_PATH || subject->kind == SUBJECT_PID);
    const struct note *last = NULL;
    for (size_t i = 0; i < search->timeline->note_count; i++) {
        const struct note *note = &search->timeline->notes[i];
        if (!note->appearance || !fits(search, subject, note)) {
            continue;
        }
        last = note;
        /* A disk is two files at once. */
        if (!wants_last || note->appearance->facts.kind == OBJECT_FILE) {
            /* A socket learns its addresses late, and a process takes a name at a moment. */
            step_index first = search->timeline->nodes[note->object].description;
            search->match(search->context, note->object,
                          subject->kind == SUBJECT_COMMAND ? note->step : first);
        }
    }
    if (last && wants_last) {
        search->match(search->context, last->object, last->step);
    }
    return last;
}

/* A file is meant when it has both appeared and got the name, in either order. */
static void match_file(void *context, object_id file, struct position since)
{
    const struct subject_search *search = context;
    const struct timeline *timeline = search->timeline;
    if (file < timeline->node_count && timeline->nodes[file].first &&
        !position_before(search->catalog->until, since)) {
        size_t named = max_u64(timeline_steps_until(timeline, since), 1) - 1;
        search->match(search->context, file, max_u64(named, timeline->nodes[file].description));
    }
}

/* The catalog has the files that hold data, but no terminals or FIFOs. */
static struct error *find_path(const struct subject_search *search, const struct subject *subject)
{
    struct subject_search context = *search;
    struct error *error =
        catalog_find(search->catalog, subject->name, search->direction == QUESTION_BACKWARDS,
                     match_file, &context);
    if (error && find_described(search, subject)) {
        error_free(error);
        return NULL;
    }
    return error;
}

struct error *subject_find(const struct subject_search *search, const struct subject *subject)
{
    static const char *const nouns[] = {
        [SUBJECT_PID] = "process",
        [SUBJECT_COMMAND] = "process called",
        [SUBJECT_CONNECTION] = "connection with",
        [SUBJECT_OBJECT] = "object",
    };
    if (subject->kind == SUBJECT_PATH) {
        return find_path(search, subject);
    }
    if (find_described(search, subject)) {
        return NULL;
    }
    bool is_cut = !position_equal(search->catalog->until, POSITION_END);
    return error_new(ERROR_FAILED, "the guest had no %s %s%s", nouns[subject->kind], subject->name,
                     is_cut ? " up to that position" : "");
}
