#include "analyzers/diffusion/diffusion.h"
#include "cli/collection.h"
#include "cli/command.h"
#include "cli/confine.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/trace_report.h"

#include <string.h>

enum listing {
    LIST_FINDINGS,
    LIST_HISTORY,
    LIST_CURRENT,
};

struct trace_settings {
    struct string_list secrets;
    struct replay_target at;
    enum listing listing;
    enum output_format format;
    struct collection_settings collection;
};

struct printer {
    const struct trace_report *report;
    enum listing listing;
    size_t gap_count;
};

static struct error *option_secret(const char *text, void *field)
{
    if (text[0] != '/') {
        return error_new(ERROR_USAGE, "'%s' is not an absolute path in the guest", text);
    }
    return option_string_list(text, field);
}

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
    {"secret", "PATH", option_secret, offsetof(struct trace_settings, secrets),
     .help = "a classified file, by its absolute path in the\nguest; may be repeated",
     .takes_several = true},
    {"at", "POS", option_position, offsetof(struct trace_settings, at),
     .help = "trace up to there\n" POSITION_HELP},
    {"list", "WHICH", option_listing, offsetof(struct trace_settings, listing),
     .help = "list objects in place of events: history, all that\n"
             "ever held the data, or current, those still there"},
    {"format", "FORMAT", option_trace_format, offsetof(struct trace_settings, format),
     .help = "text (the default) or jsonl"},
    {"origin", "PATH", option_not_built, .help = "not in this version"},
    {"follow", NULL, option_not_built, .help = "not in this version"},
    {0},
};

static void print_finding(void *context, const struct finding *finding)
{
    struct printer *printer = context;
    printer->gap_count += finding->type == FINDING_GAP;
    if (printer->listing == LIST_FINDINGS) {
        printer->report->print_finding(finding);
    }
}

static void print_ending(const struct printer *printer, const struct propagation *propagation)
{
    size_t count;
    const struct holder *const *history = propagation_history(propagation, &count);
    if (printer->listing == LIST_FINDINGS) {
        if (printer->report->print_summary) {
            printer->report->print_summary(history, count, printer->gap_count);
        }
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (printer->listing == LIST_HISTORY || !history[i]->is_destroyed) {
            printer->report->print_holder(history[i]);
        }
    }
    if (printer->gap_count > 0) {
        output_note("the list may be incomplete; the trace without --list shows its gaps (%zu)",
                    printer->gap_count);
    }
}

static struct error *print_trace(const struct trace_settings *settings, struct store *store,
                                 struct position until)
{
    struct printer printer = {
        .report = settings->format == FORMAT_JSONL ? &trace_jsonl_report : &trace_text_report,
        .listing = settings->listing,
    };
    struct propagation *propagation =
        propagation_create((struct finding_sink){print_finding, &printer});
    struct error *error = diffusion_trace(store, until, settings->secrets.items,
                                          settings->secrets.count, propagation);
    if (!error) {
        print_ending(&printer, propagation);
    }
    propagation_destroy(propagation);
    return error;
}

static struct error *trace(const struct trace_settings *settings, struct collection *collection)
{
    struct store *store;
    struct position until;
    struct error *error = collection_fill(collection, &store);
    if (!error) {
        error = collection_resolve(collection, settings->at, &until);
    }
    if (error) {
        return error;
    }
    error = print_trace(settings, store, until);
    struct replay_target end = {.kind = TARGET_END};
    struct error *ending = collection_ending(collection, error ? end : settings->at);
    if (ending && error) {
        /* The secret may lie beyond the cut, so the status is that of the recording. */
        ending = error_wrap(ending, "%s, as far as the replay got", error->message);
    }
    return error_first(ending, error);
}

static struct error *run(const void *context, const char *recording)
{
    const struct trace_settings *settings = context;
    if (settings->secrets.count == 0) {
        return error_new(ERROR_USAGE, "trace needs --secret PATH, a file in the guest");
    }
    struct collection *collection = NULL;
    struct error *error = collection_open(recording, &settings->collection, &collection);
    if (!error) {
        confine(SANDBOX_REPLAY);
        error = trace(settings, collection);
    }
    collection_close(collection);
    return error;
}

const struct command trace_command = {
    .name = "trace",
    .synopsis = "REC --secret PATH... [OPTION]...",
    .summary = "Show where the content of classified files went",
    .description = "Follows the data through files, processes, pipes, sockets, terminals and\n"
                   "mappings. An operation that it cannot follow is reported as a gap.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct trace_settings),
    .groups = {{trace_options, 0},
               {collection_options, offsetof(struct trace_settings, collection)},
               {engine_options, offsetof(struct trace_settings, collection.engine)}},
    .run = run,
};
