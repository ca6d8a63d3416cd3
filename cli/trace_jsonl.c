#include "base/escape.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/trace_report.h"

#include <stdlib.h>

static void set_text(json_t *line, const char *key, const char *text)
{
    char *valid = escape_for_json(text);
    json_object_set_new(line, key, json_string(valid));
    free(valid);
}

static void set_optional_text(json_t *line, const char *key, const char *text)
{
    if (text && *text) {
        set_text(line, key, text);
    }
}

static void set_number(json_t *line, const char *key, uint64_t number)
{
    json_object_set_new(line, key, json_integer((json_int_t)number));
}

static void set_flag(json_t *line, const char *key, bool flag)
{
    if (flag) {
        json_object_set_new(line, key, json_true());
    }
}

static void add_facts(json_t *line, const struct holder *holder)
{
    const struct object_facts *facts = &holder->facts;
    set_optional_text(line, "path", holder->path);
    if (facts->kind == OBJECT_FILE || facts->kind == OBJECT_PIPE) {
        set_number(line, "inode", facts->inode);
    }
    if (facts->kind == OBJECT_FILE) {
        json_object_set_new(line, "device",
                            json_sprintf("%u:%u", facts->device_major, facts->device_minor));
    }
    set_optional_text(line, "protocol", facts->protocol);
    set_optional_text(line, "local", facts->local);
    set_optional_text(line, "remote", facts->remote);
    if (facts->direction != DIRECTION_NONE) {
        set_text(line, "direction", facts->direction == DIRECTION_IN ? "in" : "out");
    }
    set_flag(line, "external", facts->leaves_machine);
    set_flag(line, "unfinished", holder->is_unfinished);
}

static json_t *finding_line(const struct finding *finding)
{
    const struct holder *object = finding->object;
    json_t *line = json_object();
    set_text(line, "event", finding_name(finding->type));
    set_text(line, "kind", object_kind_name(object ? object->facts.kind : OBJECT_PROCESS));
    if (object) {
        set_number(line, "id", object->id);
    }
    if (finding->from) {
        set_number(line, "from", finding->from->id);
    }
    set_text(line, "via", finding->occasion.via);
    set_text(line, "position", position_text(finding->occasion.position).text);
    set_text(line, "time", time_text(finding->occasion.time).text);

    /* A line about a process names that process: after a fork, the child. */
    bool is_about_process =
        object && object->facts.kind == OBJECT_PROCESS && finding->type != FINDING_GAP;
    const struct actor *actor =
        is_about_process ? &object->facts.process : &finding->occasion.actor;
    set_number(line, "pid", actor->pid);
    set_text(line, "comm", actor->command);
    set_number(line, "uid", actor->uid);
    if (object) {
        add_facts(line, object);
    }
    set_optional_text(line, is_about_process ? "old_comm" : "old_path", finding->old_name);
    return line;
}

static void print_finding(const struct finding *finding)
{
    output_json_line(finding_line(finding));
}

static void print_holder(const struct holder *holder)
{
    json_t *line =
        finding_line(&(struct finding){FINDING_ADD, holder->since, holder, holder->from, NULL});
    set_number(line, "bytes", holder->bytes);
    set_flag(line, "removed", holder->is_unlinked || holder->is_destroyed);
    output_json_line(line);
}

const struct trace_report trace_jsonl_report = {print_finding, print_holder, NULL};
