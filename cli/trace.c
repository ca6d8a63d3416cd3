#include "cli/collection.h"
#include "cli/command.h"
#include "cli/confine.h"
#include "cli/output.h"
#include "cli/trace_question.h"
#include "cli/trace_report.h"

#include <string.h>

struct trace_settings {
    struct question_settings question;
    struct trace_view view;
    enum output_format format;
    struct collection_settings collection;
};

static struct error *option_listing(const char *text, void *field)
{
    static const char *const names[] = {"history", "current"};
    size_t index;
    struct error *error = option_choose(text, names, ARRAY_SIZE(names), &index);
    if (!error) {
        *(enum listing *)field = LIST_HISTORY + index;
    }
    return error;
}

static struct error *option_trace_format(const char *text, void *field)
{
    static const char *const graphs[] = {"dot", "svg", "html", "prov"};
    for (size_t i = 0; i < ARRAY_SIZE(graphs); i++) {
        if (strcmp(text, graphs[i]) == 0) {
            return error_new(ERROR_FAILED, "this version does not have %s; use text or jsonl",
                             text);
        }
    }
    return option_format(text, field);
}

static const struct option_spec trace_options[] = {
    {"list", "WHICH", option_listing, offsetof(struct trace_settings, view.listing),
     .help = "list objects in place of events: history, all that\n"
             "ever held the data, or current, those still there"},
    {"format", "FORMAT", option_trace_format, offsetof(struct trace_settings, format),
     .help = "text (the default) or jsonl"},
    {"explain", NULL, option_flag, offsetof(struct trace_settings, view.explains),
     .help = "give every line its chain of operations"},
    {"follow", NULL, option_not_built, .help = "not in this version"},
    {0},
};

static void print_answer(const struct trace_settings *settings, const struct answer *answer)
{
    if (settings->format == FORMAT_JSONL) {
        trace_print_jsonl(answer, &settings->view);
    } else {
        trace_print_text(answer, &settings->view);
    }
    bool is_list = settings->view.listing != LIST_FINDINGS;
    if (is_list && answer->gap_count > 0) {
        output_note("the list may be incomplete; the trace without --list shows its gaps (%zu)",
                    answer->gap_count);
    }
    if ((is_list || settings->format != FORMAT_TEXT) && answer->other_gap_count > 0) {
        output_note("processes that are not among the origins have gaps too (%zu)",
                    answer->other_gap_count);
    }
}

static struct error *trace(const struct trace_settings *settings, const char *recording,
                           struct collection *collection)
{
    struct store *store;
    struct error *error = collection_fill(collection, &store);
    if (error) {
        return error;
    }
    struct answer *answer = NULL;
    error = question_answer(&settings->question, recording, collection, store, &answer);
    if (!error) {
        print_answer(settings, answer);
    }
    answer_destroy(answer);
    struct replay_target end = {.kind = TARGET_END};
    struct error *ending = collection_ending(collection, error ? end : settings->question.at);
    if (ending && error) {
        /* The secret may lie beyond the cut, so the status is that of the recording. */
        ending = error_wrap(ending, "%s, as far as the replay got", error->message);
    }
    return error_first(ending, error);
}

static struct error *run(const void *context, const char *recording)
{
    const struct trace_settings *settings = context;
    struct error *error = question_check(&settings->question);
    if (error) {
        return error;
    }
    struct collection *collection = NULL;
    error = collection_open(recording, &settings->collection, &collection);
    if (!error) {
        confine(SANDBOX_REPLAY);
        error = trace(settings, recording, collection);
    }
    collection_close(collection);
    return error;
}

const struct command trace_command = {
    .name = "trace",
    .synopsis = "REC --secret|--origin WHAT... [OPTION]...",
    .summary = "Show where classified data went, or where data came from",
    .description = "Follows the data through files, processes, pipes, sockets, terminals and\n"
                   "mappings. An operation that it cannot follow is reported as a gap.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct trace_settings),
    .groups = {{question_options, offsetof(struct trace_settings, question)},
               {trace_options, 0},
               {collection_options, offsetof(struct trace_settings, collection)},
               {engine_options, offsetof(struct trace_settings, collection.engine)}},
    .run = run,
};
