#include "cli/graph/page_data.h"

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/escape.h"
#include "cli/graph/fold.h"
#include "cli/position.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN_IN_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./+-"

/* Like this one, the functions that make a value return NULL where there is nothing to say. */
static json_t *text_of(const char *raw)
{
    if (!raw) {
        return NULL;
    }
    char *escaped = escape_for_terminal(raw);
    json_t *text = json_string(escaped);
    free(escaped);
    return text;
}

static json_t *flag(bool is_set)
{
    return is_set ? json_true() : NULL;
}

static json_t *object_index(const struct holder *holder)
{
    return holder ? json_integer((json_int_t)holder->index) : NULL;
}

/* One word of the shell in printable ASCII, so that it survives being shown and copied. */
static json_t *shell_word(const char *path)
{
    bool is_printable = true;
    for (const char *next = path; *next; next++) {
        is_printable &= *next >= ' ' && *next <= '~';
    }
    struct buffer word = {0};
    buffer_append_format(&word, "%s%s", *path == '-' ? "./" : "",
                         is_printable ? "" : "\"$(printf -- '");
    for (; *path; path++) {
        if (strchr(PLAIN_IN_SHELL, *path)) {
            buffer_append(&word, path, 1);
        } else {
            buffer_append_format(&word, is_printable ? "\\%c" : "\\%03o", (uint8_t)*path);
        }
    }
    buffer_append_format(&word, "%s", is_printable ? "" : "')\"");
    json_t *text = json_stringn((const char *)word.data, word.size);
    buffer_free(&word);
    return text;
}

static json_t *label_indexes(label_set labels)
{
    json_t *indexes = json_array();
    for (; labels; labels &= labels - 1) {
        json_array_append_new(indexes, json_integer((json_int_t)first_label(labels)));
    }
    return indexes;
}

/* For each label in turn, the finding that explains the holder or else the finding. */
static json_t *reasons_for(const struct holder *holder, const struct finding *finding)
{
    json_t *reasons = json_array();
    for (label_set rest = holder ? holder->labels : finding->labels; rest; rest &= rest - 1) {
        size_t label = first_label(rest);
        const struct finding *reason =
            holder ? holder_reason(holder, label) : finding_reason(finding, label);
        json_array_append_new(reasons,
                              reason ? json_integer((json_int_t)reason->index) : json_null());
    }
    return reasons;
}

/* The index of the first finding at which the object no longer exists. */
static json_t *end_of_life(const struct answer *answer, const struct holder *holder)
{
    if (!holder->is_destroyed) {
        return NULL;
    }
    const struct occasion *end = &holder->destruction;
    size_t low = holder->removed ? holder->removed->index : 0;
    if (holder->removed && position_equal(holder->removed->occasion.position, end->position)) {
        return json_integer((json_int_t)low);
    }
    /* It outlived its last name. Among several machines, this is only as exact as their clocks. */
    for (size_t high = answer->finding_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct occasion *then = &answer->findings[middle]->occasion;
        if (then->time != end->time ? then->time < end->time
                                    : position_before(then->position, end->position)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return json_integer((json_int_t)low);
}

static json_t *peer_of(const struct appearance *outlet)
{
    const char *remote = outlet->facts.remote;
    return text_of(*remote ? remote : outlet->path ? outlet->path : "an unknown address");
}

static void set(json_t *object, const char *key, json_t *value)
{
    if (value) {
        json_object_set_new(object, key, value);
    }
}

static json_t *caption_json(const struct caption *caption)
{
    return json_pack("{ss ss}", "title", caption->title, "detail", caption->detail);
}

static json_t *object_json(const struct answer *answer, const struct holder *holder,
                           const struct fold *fold)
{
    struct caption caption = caption_of(holder->latest);
    json_t *object = caption_json(&caption);
    caption_free(&caption);
    set(object, "id", json_integer((json_int_t)holder->id));
    set(object, "kind", json_string(object_kind_name(holder->latest->facts.kind)));
    set(object, "machine", json_integer((json_int_t)holder->machine->index));
    set(object, "labels", label_indexes(holder->labels));
    set(object, "reasons", reasons_for(holder, NULL));
    set(object, "parent", object_index(graph_parent(holder)));
    set(object, "fold", fold ? json_integer((json_int_t)fold->index) : NULL);
    set(object, "gone", end_of_life(answer, holder));
    set(object, "bytes", json_integer((json_int_t)holder->bytes));
    set(object, "root", flag(graph_is_root(holder)));
    set(object, "context", flag(!holder->is_shown));
    if (holder_leads_outside(answer, holder)) {
        set(object, "peer", peer_of(holder->latest));
    }
    return object;
}

/* The object's title at the time, if that is not its last. */
static json_t *title_then(const struct finding *finding)
{
    if (!finding->object) {
        return NULL;
    }
    struct caption then = caption_of(finding->object_then);
    struct caption latest = caption_of(finding->object->latest);
    json_t *title = strcmp(then.title, latest.title) != 0 ? json_string(then.title) : NULL;
    caption_free(&then);
    caption_free(&latest);
    return title;
}

static json_t *actor_json(const struct actor *actor)
{
    char *raw = alloc_format("%s (%" PRIu32 ")", actor->command, actor->pid);
    json_t *text = actor->pid != 0 ? text_of(raw) : NULL;
    free(raw);
    return text;
}

static json_t *occasion_json(const struct occasion *occasion)
{
    return json_pack("{ss ss}", "time", time_text(occasion->time).text, "position",
                     position_text(occasion->position).text);
}

static json_t *finding_json(const struct finding *finding)
{
    json_t *object = occasion_json(&finding->occasion);
    set(object, "type", json_string(finding_name(finding->type)));
    set(object, "via", text_of(caption_operation(finding)));
    set(object, "actor", actor_json(&finding->occasion.actor));
    set(object, "machine", json_integer((json_int_t)finding->machine->index));
    set(object, "labels", label_indexes(finding->labels));
    set(object, "reasons", reasons_for(NULL, finding));
    set(object, "object", object_index(finding->object));
    set(object, "from", object_index(finding->from));
    set(object, "to", object_index(finding->to));
    set(object, "title", title_then(finding));
    set(object, "was", text_of(finding->old_name));
    set(object, "unfinished", flag(finding->is_unfinished));
    set(object, "context", flag(!finding->is_shown));
    return object;
}

static json_t *question_json(const struct answer *answer, const char *ending)
{
    json_t *labels = json_array();
    for (size_t i = 0; i < answer->label_count; i++) {
        json_array_append_new(labels, text_of(answer->labels[i]));
    }
    json_t *machines = json_array();
    for (size_t i = 0; i < answer->machine_count; i++) {
        const struct answer_machine *machine = answer->machines[i];
        json_t *entry = json_object();
        set(entry, "name", text_of(machine->name));
        set(entry, "recording", text_of(machine->recording));
        set(entry, "word", shell_word(machine->recording));
        set(entry, "start", occasion_json(&machine->start));
        set(entry, "end", occasion_json(&machine->end));
        json_array_append_new(machines, entry);
    }
    json_t *question = json_object();
    set(question, "forwards", flag(answer->direction == QUESTION_FORWARDS));
    set(question, "labels", labels);
    set(question, "machines", machines);
    set(question, "program", shell_word(program_invocation_name));
    set(question, "filtered", flag(answer->is_filtered));
    set(question, "otherGaps", json_integer((json_int_t)answer->other_gap_count));
    set(question, "doubts", json_integer((json_int_t)answer_count_doubts(answer)));
    set(question, "ending", text_of(ending));
    return question;
}

static int print_without_markup(const char *text, size_t size, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '<') {
            fputs("\\u003c", stdout);
        } else {
            putchar_unlocked(text[i]);
        }
    }
    return 0;
}

/* One at a time, so that memory does not grow with the answer. */
static void print_item(size_t index, json_t *item)
{
    fputs(index > 0 ? ",\n" : "\n", stdout);
    json_dump_callback(item, print_without_markup, NULL, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(item);
}

void page_data_print(const struct answer *answer, const char *ending)
{
    struct folding folding = folding_make(answer);
    fputs("{\"question\":", stdout);
    print_item(0, question_json(answer, ending));
    fputs(",\"folds\":[", stdout);
    for (size_t i = 0; i < folding.fold_count; i++) {
        print_item(i, caption_json(&folding.folds[i].caption));
    }
    fputs("],\"objects\":[", stdout);
    for (size_t i = 0; i < answer->object_count; i++) {
        print_item(i, object_json(answer, answer->objects[i], folding.fold_of[i]));
    }
    fputs("],\"findings\":[", stdout);
    for (size_t i = 0; i < answer->finding_count; i++) {
        print_item(i, finding_json(answer->findings[i]));
    }
    fputs("]}", stdout);
    folding_free(&folding);
}
