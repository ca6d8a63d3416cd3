#include "analyzers/linux/detection/detection.h"
#include "analyzers/linux/monitor.h"
#include "base/alloc.h"
#include "cli/analysis.h"
#include "cli/command.h"
#include "cli/detect/archive.h"
#include "cli/detect/rules.h"
#include "cli/output.h"
#include "replayer/hooks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct detect_settings {
    uint32_t pid;
    const char *command;
    const char *dump_path;
    const char *rules_path;
    enum output_format format;
    struct analysis_settings analysis;
};

struct report {
    const struct detect_settings *settings;
    struct analysis analysis;
    struct destination dump;
    struct error *dump_failure;
    struct rules *rules;
    uint64_t count;
    uint64_t leap_count;
    struct position first_leap;
};

static const struct option_spec detect_options[] = {
    {"pid", "N", option_count, offsetof(struct detect_settings, pid),
     .help = "only findings with this process"},
    {"comm", "NAME", option_string, offsetof(struct detect_settings, command),
     .help = "only findings with processes of this name"},
    {"dump", "FILE", option_string, offsetof(struct detect_settings, dump_path),
     .help = "save the pages of written code in a new tar file"},
    {"yara", "RULES", option_string, offsetof(struct detect_settings, rules_path),
     .help = "scan those pages with a file of YARA rules"},
    {0},
};

/* `member` and `matches` may be NULL, here and below. */
static void print_text(const struct finding *finding, const char *member, const json_t *matches)
{
    printf("%s  %s  %s\n  ", position_text(finding->position).text, time_text(finding->time).text,
           finding_kind_name(finding->kind));
    output_escaped(finding->actor.command, 0);
    printf(" (pid %u, uid %u) %s\n", finding->actor.pid, finding->actor.uid, finding->summary);
    for (size_t i = 0; i < finding->evidence_count; i++) {
        const struct evidence *evidence = &finding->evidence[i];
        printf("    %-13s", evidence->name);
        if (evidence->text) {
            output_escaped(evidence->text, 0);
        } else {
            printf("%" PRIu64, evidence->number);
        }
        putchar('\n');
    }
    if (member) {
        printf("    %-13s%s\n", "dump", member);
    }
    for (size_t i = 0; i < json_array_size(matches); i++) {
        printf("    %-13s%s\n", "yara", json_string_value(json_array_get(matches, i)));
    }
}

static void print_json(const struct finding *finding, const char *member, json_t *matches)
{
    json_t *facts = json_object();
    for (size_t i = 0; i < finding->evidence_count; i++) {
        const struct evidence *evidence = &finding->evidence[i];
        json_object_set_new(facts, evidence->name,
                            evidence->text ? output_json_escaped(evidence->text)
                                           : json_integer((json_int_t)evidence->number));
    }
    output_json_line(json_pack(
        "{ss ss ss sI so sI ss so ss* sO*}", "kind", finding_kind_name(finding->kind), "position",
        position_text(finding->position).text, "time", time_text(finding->time).text, "pid",
        (json_int_t)finding->actor.pid, "comm", output_json_escaped(finding->actor.command), "uid",
        (json_int_t)finding->actor.uid, "summary", finding->summary, "evidence", facts, "dump",
        member, "yara", matches));
}

/* Returns the new member's name, which is made of numbers alone. */
static char *dump_code(struct report *report, const struct finding *finding)
{
    char *member = alloc_format("%06" PRIu64 "-pid%u-0x%" PRIx64 ".bin", report->count,
                                finding->actor.pid, finding->code_address);
    struct error *error = archive_add(&report->dump, member, finding->time / NS_PER_SECOND,
                                      finding->code, finding->code_size);
    if (error) {
        report->dump_failure = error_first(report->dump_failure, error);
        replay_stop(report->analysis.replay, NULL);
    }
    return member;
}

static json_t *scan_code(const struct report *report, const struct finding *finding)
{
    json_t *matches = json_array();
    struct error *error = rules_scan(report->rules, finding->code, finding->code_size, matches);
    if (error) {
        output_note("warning: the scan of the code at %s is incomplete: %s",
                    position_text(finding->position).text, error->message);
        error_free(error);
    }
    return matches;
}

static void handle(void *context, const struct finding *finding)
{
    struct report *report = context;
    const struct detect_settings *settings = report->settings;
    if ((settings->pid && settings->pid != finding->actor.pid) ||
        !command_matches(settings->command, finding->actor.command)) {
        return;
    }
    report->count++;
    progress_clear(&report->analysis.progress);
    char *member = finding->code && report->dump.stream ? dump_code(report, finding) : NULL;
    json_t *matches = finding->code && report->rules ? scan_code(report, finding) : NULL;
    if (settings->format == FORMAT_JSONL) {
        print_json(finding, member, matches);
    } else {
        print_text(finding, member, matches);
    }
    json_decref(matches);
    free(member);
}

static void note_leap(void *context)
{
    struct report *report = context;
    if (report->leap_count++ == 0) {
        report->first_leap = replay_position(report->analysis.replay);
    }
}

static struct error *watch(struct report *report)
{
    struct analysis *analysis = &report->analysis;
    struct detection *detection = detection_create(analysis->replay, analysis->spare_types,
                                                   (struct finding_sink){handle, report});
    const struct monitor *monitor = detection_monitor(detection);
    struct hook *leap_hook = hook_leap(analysis->replay, note_leap, report);
    struct error *error = analysis_watch(analysis, "detecting", monitor);
    hook_remove(analysis->replay, leap_hook);
    if (report->leap_count) {
        output_note("warning: written code that ran only within a leap of the direct engine is not "
                    "found; leaps: %" PRIu64 ", the first at %s",
                    report->leap_count, position_text(report->first_leap).text);
    }
    if (!error && !analysis->ending && report->count == 0 &&
        report->settings->format == FORMAT_TEXT) {
        output_note("nothing found");
    }
    detection_destroy(detection);
    return error_first(report->dump_failure, error);
}

static struct error *run(const void *untyped, const char *recording)
{
    const struct detect_settings *settings = untyped;
    if (settings->dump_path && strcmp(settings->dump_path, "-") == 0) {
        return error_new(ERROR_USAGE, "--dump needs a file, since the findings go to stdout");
    }
    struct report report = {.settings = settings};
    struct error *error =
        analysis_open_jobs(&report.analysis, recording, &settings->analysis, "detect");
    bool is_scout = jobs_is_scout(report.analysis.jobs);
    if (!error && settings->rules_path && !is_scout) {
        error = rules_load(settings->rules_path, &report.rules);
    }
    if (!error && settings->dump_path && !is_scout) {
        error = destination_open(&report.dump, settings->dump_path);
    }
    if (!error) {
        analysis_confine();
        error = analysis_begin(&report.analysis);
    }
    if (!error) {
        error = watch(&report);
    }
    if (!error && settings->dump_path) {
        error = archive_end(&report.dump);
    }
    rules_free(report.rules);
    return analysis_finish(&report.analysis, destination_finish(&report.dump, error));
}

const struct command detect_command = {
    .name = "detect",
    .synopsis = "REC [OPTION]...",
    .summary = "Find unpacked code, hidden processes, kernel hooks and stolen root",
    .description = "Reports code that was written and then run, processes and modules that are\n"
                   "missing from the kernel's lists, changes to the kernel's code and tables, and\n"
                   "processes that become root without permission.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct detect_settings),
    .groups =
        {
            {detect_options, 0},
            {format_options, offsetof(struct detect_settings, format)},
            {jobs_options, offsetof(struct detect_settings, analysis.jobs)},
            ANALYSIS_GROUPS(stream_options, struct detect_settings),
        },
    .run = run,
};
