/* One pass with several analyzers, each of whose events becomes an entry of the timeline. */
#include "analyzers/linux/changes/changes.h"
#include "analyzers/linux/connections.h"
#include "analyzers/linux/detection/detection.h"
#include "analyzers/linux/process/history.h"
#include "base/alloc.h"
#include "cli/command.h"
#include "cli/export/timesketch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct chosen_format {
    enum timesketch_format format;
    bool is_given;
};

struct timeline_settings {
    const char *output;
    struct chosen_format format;
    struct analysis_settings analysis;
};

struct timeline_export {
    struct running_export export;
    enum timesketch_format format;
};

static struct error *option_timeline_format(const char *text, void *field)
{
    static const char *const names[] = {[TIMESKETCH_JSONL] = "jsonl", [TIMESKETCH_CSV] = "csv"};
    size_t index;
    struct error *error = option_choose(text, names, ARRAY_SIZE(names), &index);
    if (!error) {
        *(struct chosen_format *)field = (struct chosen_format){index, true};
    }
    return error;
}

static const struct option_spec timeline_options[] = {
    {"format", "FORMAT", option_timeline_format, offsetof(struct timeline_settings, format),
     .help = "jsonl or csv (default: csv if FILE ends in .csv)"},
    {0},
};

static enum timesketch_format choose_format(const struct timeline_settings *settings)
{
    const char *extension = settings->output ? strrchr(settings->output, '.') : NULL;
    if (settings->format.is_given) {
        return settings->format.format;
    }
    return extension && strcasecmp(extension, ".csv") == 0 ? TIMESKETCH_CSV : TIMESKETCH_JSONL;
}

/* The message names the entry's actor, and goes on with the format. */
static PRINTF_LIKE(3, 4) void add_entry(struct timeline_export *timeline,
                                        struct timesketch_entry entry, const char *format, ...)
{
    struct buffer message = {0};
    if (entry.actor) {
        buffer_append_format(&message, "Process %" PRIu32 " (%s) ", entry.actor->pid,
                             entry.actor->command);
    }
    va_list arguments;
    va_start(arguments, format);
    buffer_append_vformat(&message, format, arguments);
    va_end(arguments);
    char *text = buffer_take_string(&message);
    entry.message = text;
    timesketch_add(&timeline->export, timeline->format, &entry);
    free(text);
}

static void on_process(void *context, const struct history_event *event)
{
    if (event->turn != HISTORY_EXECUTED) {
        return;
    }
    struct actor actor = {.pid = event->process.id.pid, .uid = event->process.uid};
    memcpy(actor.command, event->process.name, sizeof(actor.command));
    char *command_line = words_join(&event->arguments);
    struct timesketch_entry entry = {
        .position = event->position,
        .time = event->time,
        .description = "Execution Time",
        .kind = "process",
        .event = "executed",
        .actor = &actor,
        .parent_pid = &event->process.parent_pid,
        .path = event->program,
        .command_line = command_line,
        .detail = event->arguments.is_cut ? "the command line is cut short" : NULL,
    };
    add_entry(context, entry, "executed %s: %s", event->program ?: "a program", command_line);
    free(command_line);
}

static void on_file_change(void *context, const struct file_change *change)
{
    const char *verb = change_kind_name(change->kind);
    struct timesketch_entry entry = {
        .position = change->position,
        .time = change->time,
        .description = "File Change Time",
        .kind = "file",
        .event = verb,
        .actor = &change->actor,
        .path = change->path,
        .new_path = change->new_path,
        .detail = change->detail,
    };
    if (change->kind == CHANGE_WRITTEN) {
        verb = "wrote to";
    } else if (change->kind == CHANGE_ATTRIBUTES) {
        verb = "changed the attributes of";
    }
    add_entry(context, entry, "%s %s%s%s%s%s", verb, change->path, change->new_path ? " to " : "",
              change->new_path ?: "", change->detail ? ": " : "", change->detail ?: "");
}

static void on_connection(void *context, const struct connection_event *event)
{
    static const struct {
        const char *event;
        const char *phrase;
    } turns[] = {
        [CONNECTION_LISTENING] = {"listening", "listens"},
        [CONNECTION_ATTEMPTED] = {"attempted", "tried to connect to "},
        [CONNECTION_ESTABLISHED] = {"established", "connected to "},
        [CONNECTION_ACCEPTED] = {"accepted", "accepted a connection from "},
        [CONNECTION_CLOSED] = {"closed", "closed its connection with "},
        [CONNECTION_DATAGRAM_SENT] = {"sent", "began to send datagrams to "},
        [CONNECTION_DATAGRAM_RECEIVED] = {"received", "Datagrams began to arrive from "},
    };
    struct timeline_export *timeline = context;
    const struct replay *replay = timeline->export.analysis.replay;
    struct timesketch_entry entry = {
        .position = replay_position(replay),
        .time = replay_time(replay),
        .description = "Connection Time",
        .kind = "connection",
        .event = turns[event->turn].event,
        .actor = event->actor,
        .protocol = event->protocol,
        .local = event->local,
        .remote = event->remote,
    };
    add_entry(timeline, entry, "%s%s on %s %s", turns[event->turn].phrase, event->remote,
              event->protocol, event->local);
}

static void on_finding(void *context, const struct finding *finding)
{
    struct buffer facts = {0};
    for (size_t i = 0; i < finding->evidence_count; i++) {
        const struct evidence *evidence = &finding->evidence[i];
        buffer_append_format(&facts, "%s%s=", i > 0 ? ", " : "", evidence->name);
        if (evidence->text) {
            buffer_append_format(&facts, "%s", evidence->text);
        } else {
            buffer_append_format(&facts, "%" PRIu64, evidence->number);
        }
    }
    char *detail = buffer_take_string(&facts);
    struct timesketch_entry entry = {
        .position = finding->position,
        .time = finding->time,
        .description = "Detection Time",
        .kind = "finding",
        .event = finding_kind_name(finding->kind),
        .actor = &finding->actor,
        .detail = detail,
    };
    add_entry(context, entry, "%s: %s", finding->summary, detail);
    free(detail);
}

static struct error *watch(struct timeline_export *timeline)
{
    struct analysis *analysis = &timeline->export.analysis;
    struct replay *replay = analysis->replay;
    const struct types *types = analysis->spare_types;
    struct history *history =
        history_create(replay, types, (struct history_sink){on_process, .context = timeline});
    struct changes *changes =
        changes_create(replay, types, (struct change_sink){on_file_change, timeline});
    struct connections *connections =
        connections_create(replay, types, (struct connection_sink){on_connection, timeline});
    struct detection *detection =
        detection_create(replay, types, (struct finding_sink){on_finding, timeline});

    const struct monitor *monitor = connections_monitor(connections);
    struct error *error = analysis_watch(analysis, "making the timeline", monitor);
    analysis_warn_of_damage(analysis, history_monitor(history));
    analysis_warn_of_damage(analysis, changes_monitor(changes));
    analysis_warn_of_damage(analysis, detection_monitor(detection));
    detection_destroy(detection);
    connections_destroy(connections);
    changes_destroy(changes);
    history_destroy(history);
    return error;
}

static struct error *export_timeline(const void *untyped, const char *recording)
{
    const struct timeline_settings *settings = untyped;
    struct timeline_export timeline = {.format = choose_format(settings)};
    struct error *error = running_export_open(&timeline.export, recording, &settings->analysis,
                                              "timeline", settings->output);
    if (!error) {
        timesketch_begin(&timeline.export, timeline.format);
        error = watch(&timeline);
    }
    return running_export_finish(&timeline.export, error);
}

const struct command export_timeline_command = {
    .name = "export timeline",
    .synopsis = "REC [OPTION]... -o FILE",
    .summary = "Write a timeline for Timesketch or a spreadsheet",
    .description = "It holds executions, file changes, connections and the findings of detect.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct timeline_settings),
    .groups = {{destination_options, offsetof(struct timeline_settings, output)},
               {timeline_options},
               {jobs_options, offsetof(struct timeline_settings, analysis.jobs)},
               ANALYSIS_GROUPS(span_options, struct timeline_settings)},
    .run = export_timeline,
};
