/* PROV-JSON (W3C Member Submission, 2013). A process is an activity, and all else an entity. */
#include "base/escape.h"
#include "cli/graph/caption.h"
#include "cli/graph/graph.h"
#include "cli/position.h"
#include "cli/trace_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PREFIX "recount"
#define NAMESPACE "urn:recount:trace:"

/* A kind of record, and what it calls its two ends. */
struct relation {
    const char *name;
    const char *cause;
    const char *effect;
    bool has_time;
};

/* By whether the source of a flow is a process, and whether its destination is. */
static const struct relation flow_relations[2][2] = {
    [false][false] = {"wasDerivedFrom", "prov:usedEntity", "prov:generatedEntity", false},
    [false][true] = {"used", "prov:entity", "prov:activity", true},
    [true][false] = {"wasGeneratedBy", "prov:activity", "prov:entity", true},
    [true][true] = {"wasInformedBy", "prov:informant", "prov:informed", false},
};

static bool is_process(const struct holder *holder)
{
    return holder->latest->facts.kind == OBJECT_PROCESS;
}

static json_t *object_name(const struct holder *holder)
{
    return json_sprintf(PREFIX ":object%" PRIu64, holder->id);
}

static json_t *finding_id(const char *role, const struct finding *finding)
{
    return json_sprintf(PREFIX ":%s%zu", role, finding->index);
}

static void set_type(json_t *record, const char *type)
{
    json_object_set_new(
        record, "prov:type",
        json_pack("{ss+ ss}", "$", PREFIX ":", type, "type", "prov:QUALIFIED_NAME"));
}

static void set_time(json_t *record, const char *key, const struct occasion *occasion)
{
    json_object_set_new(record, key, json_string(time_text(occasion->time).text));
}

/* Takes over a line of `--format jsonl`, and returns its fields as attributes. */
static json_t *record_from(json_t *line, const char *type)
{
    json_t *record = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value)
    {
        json_t *name = json_sprintf(PREFIX ":%s", key);
        /* An attribute has one value or several, and no structure. */
        bool is_empty = json_is_array(value) && json_array_size(value) == 0;
        if (!json_is_object(value) && !is_empty) {
            json_object_set(record, json_string_value(name), value);
        }
        json_decref(name);
    }
    json_decref(line);
    set_type(record, type);
    return record;
}

/* Takes over `id` and `record`. */
static void add_record(json_t *document, const char *section, json_t *id, json_t *record)
{
    if (!json_object_get(document, section)) {
        json_object_set_new(document, section, json_object());
    }
    json_object_set_new(json_object_get(document, section), json_string_value(id), record);
    json_decref(id);
}

static void add_object(json_t *document, const struct answer *answer, const struct holder *holder)
{
    json_t *record = record_from(trace_holder_json(answer, holder),
                                 object_kind_name(holder->latest->facts.kind));
    struct caption caption = caption_of(holder->latest);
    json_object_set_new(record, "prov:label", json_string(caption.title));
    caption_free(&caption);
    if (is_process(holder) && holder->is_destroyed) {
        set_time(record, "prov:endTime", &holder->destruction);
    }
    add_record(document, is_process(holder) ? "activity" : "entity", object_name(holder), record);
}

static void add_flow(json_t *document, const struct finding *finding, json_t *record)
{
    const struct relation *relation =
        &flow_relations[is_process(finding->from)][is_process(finding->to)];
    json_object_set_new(record, relation->cause, object_name(finding->from));
    json_object_set_new(record, relation->effect, object_name(finding->to));
    if (relation->has_time) {
        set_time(record, "prov:time", &finding->occasion);
    }
    add_record(document, relation->name, finding_id("finding", finding), record);
}

/* PROV has no word for a gap, a rename and the like. Each is an entity, tied to its object. */
static void add_remark(json_t *document, const struct finding *finding, json_t *record)
{
    add_record(document, "entity", finding_id("finding", finding), record);
    if (finding->object) {
        add_record(document, "wasInfluencedBy", finding_id("about", finding),
                   json_pack("{so so}", "prov:influencee", finding_id("finding", finding),
                             "prov:influencer", object_name(finding->object)));
    }
}

static void add_finding(json_t *document, const struct answer *answer,
                        const struct finding *finding)
{
    bool is_flow = finding->from && finding->to;
    bool is_removal = finding->type == FINDING_REMOVE;
    /* The object's own record has these: that it is a secret or a target, and a process's end. */
    if ((finding->type == FINDING_ADD && !is_flow) || (is_removal && is_process(finding->object))) {
        return;
    }
    json_t *record = record_from(trace_finding_json(answer, finding), finding_name(finding->type));
    if (is_flow) {
        add_flow(document, finding, record);
    } else if (is_removal) {
        json_object_set_new(record, "prov:entity", object_name(finding->object));
        set_time(record, "prov:time", &finding->occasion);
        add_record(document, "wasInvalidatedBy", finding_id("finding", finding), record);
    } else {
        add_remark(document, finding, record);
    }
}

static void add_question(json_t *document, const struct answer *answer, const char *ending)
{
    char *valid_ending = ending ? escape_for_json(ending) : NULL;
    json_t *fields = json_pack("{ss sb sI ss*}", "question",
                               answer->direction == QUESTION_FORWARDS ? "forwards" : "backwards",
                               "filtered", answer->is_filtered, "other_gaps",
                               (json_int_t)answer->other_gap_count, "ending", valid_ending);
    free(valid_ending);
    add_record(document, "entity", json_string(PREFIX ":trace"), record_from(fields, "trace"));
}

void graph_print_prov(const struct answer *answer, const char *ending)
{
    json_t *document = json_pack("{s{ss}}", "prefix", PREFIX, NAMESPACE);
    add_question(document, answer, ending);
    for (size_t i = 0; i < answer->object_count; i++) {
        add_object(document, answer, answer->objects[i]);
    }
    for (size_t i = 0; i < answer->finding_count; i++) {
        add_finding(document, answer, answer->findings[i]);
    }
    json_dumpf(document, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(document);
}
