#include "cli/command.h"
#include "cli/export/asciicast.h"
#include "cli/export/sessions.h"

#include <inttypes.h>
#include <string.h>

#define DEVICE_DIRECTORY "/dev/"
#define SEE_THE_LIST "--list shows the sessions"

struct console_settings {
    const char *output;
    bool lists;
    enum output_format format;
    uint32_t session;
    const char *pty;
    struct analysis_settings analysis;
};

static const struct option_spec console_options[] = {
    {"list", NULL, option_flag, offsetof(struct console_settings, lists),
     .help = "list the sessions on ptys, and write no file"},
    {"format", "FORMAT", option_format, offsetof(struct console_settings, format),
     .help = "of the list: text (the default) or jsonl"},
    {"session", "N", option_count, offsetof(struct console_settings, session),
     .help = "the session with that number in the list"},
    {"pty", "NAME", option_string, offsetof(struct console_settings, pty),
     .help = "the first session on a pty such as pts/0"},
    {0},
};

struct console {
    const struct console_settings *settings;
    struct running_export export;
    struct asciicast cast;
    uint32_t chosen;      /* a session's number, or 0 until it appears */
    uint32_t passed_over; /* further sessions that the user may have meant */
};

static void on_serial_output(void *context, const uint8_t *bytes, size_t size)
{
    asciicast_add(context, CAST_OUTPUT, bytes, size);
}

static struct error *cast_serial_port(struct console *console)
{
    struct analysis *analysis = &console->export.analysis;
    asciicast_start(&console->cast, &console->export, "serial console");
    replay_set_console(analysis->replay, on_serial_output, &console->cast);
    struct error *error = analysis_run(analysis, "replaying");
    asciicast_finish(&console->cast);
    return error;
}

static struct error *watch_terminals(struct analysis *analysis, struct terminal_sink sink)
{
    struct terminals *terminals = terminals_create(analysis->replay, analysis->spare_types, sink);
    const struct monitor *monitor = terminals_monitor(terminals);
    struct error *error = analysis_watch(analysis, "watching terminals", monitor);
    terminals_destroy(terminals);
    return error;
}

static bool is_wanted(const struct console_settings *settings,
                      const struct terminal_session *session)
{
    const char *pty = settings->pty;
    if (!pty) {
        return session->number == settings->session;
    }
    size_t prefix = strlen(DEVICE_DIRECTORY);
    return strcmp(session->name, strncmp(pty, DEVICE_DIRECTORY, prefix) ? pty : pty + prefix) == 0;
}

static void on_appearance(struct console *console, const struct terminal_session *session)
{
    if (!is_wanted(console->settings, session)) {
        return;
    }
    if (console->chosen) {
        console->passed_over++;
    } else {
        console->chosen = session->number;
        asciicast_start(&console->cast, &console->export, session->name);
    }
}

static void on_terminal_event(void *context, const struct terminal_event *event)
{
    struct console *console = context;
    if (event->type == TERMINAL_APPEAR) {
        on_appearance(console, event->session);
    } else if (event->session->number != console->chosen) {
        return;
    } else if (event->type == TERMINAL_RESIZE) {
        asciicast_resize(&console->cast, event->columns, event->rows);
    } else if (event->type != TERMINAL_CLOSE) {
        asciicast_add(&console->cast, event->type == TERMINAL_INPUT ? CAST_INPUT : CAST_OUTPUT,
                      event->bytes, event->size);
    } else if (console->settings->session && !jobs_is_scout(console->export.analysis.jobs)) {
        /* A number names one session, so the rest of the recording has nothing to add. */
        replay_stop(console->export.analysis.replay, NULL);
    }
}

static struct error *cast_session(struct console *console)
{
    const struct console_settings *settings = console->settings;
    struct error *error = watch_terminals(&console->export.analysis,
                                          (struct terminal_sink){on_terminal_event, console});
    if (console->chosen) {
        asciicast_finish(&console->cast);
    } else if (!error && settings->pty) {
        error = error_new(ERROR_FAILED, "there is no session on %s; " SEE_THE_LIST, settings->pty);
    } else if (!error) {
        error = error_new(ERROR_FAILED, "there is no session %" PRIu32 "; " SEE_THE_LIST,
                          settings->session);
    }
    if (!error && console->passed_over) {
        output_note("this is the first of %" PRIu32 " sessions on %s; " SEE_THE_LIST,
                    console->passed_over + 1, settings->pty);
    }
    return error;
}

static struct error *list_sessions(const struct console_settings *settings, const char *recording)
{
    struct analysis analysis;
    struct error *error = analysis_open_jobs(&analysis, recording, &settings->analysis, "console");
    if (!error) {
        analysis_confine();
        error = analysis_begin(&analysis);
    }
    struct session_list list = {.replay = analysis.replay};
    if (!error) {
        error = watch_terminals(&analysis, (struct terminal_sink){session_list_handle, &list});
    }
    if (!error || list.count > 0) {
        session_list_print(&list, settings->format);
    }
    session_list_free(&list);
    return analysis_finish(&analysis, error);
}

static struct error *export_console(const void *untyped, const char *recording)
{
    const struct console_settings *settings = untyped;
    if (settings->lists + (settings->session != 0) + (settings->pty != NULL) > 1) {
        return error_new(ERROR_USAGE, "give only one of --list, --session and --pty");
    }
    if (settings->lists) {
        return settings->output ? error_new(ERROR_USAGE, "--list prints on stdout, and takes no -o")
                                : list_sessions(settings, recording);
    }
    if (settings->format != FORMAT_TEXT) {
        return error_new(ERROR_USAGE, "--format is for --list; a console is written as asciicast");
    }
    struct console console = {.settings = settings};
    struct error *error = running_export_open(&console.export, recording, &settings->analysis,
                                              "console", settings->output);
    if (!error) {
        error = (settings->session || settings->pty ? cast_session : cast_serial_port)(&console);
    }
    return running_export_finish(&console.export, error);
}

const struct command export_console_command = {
    .name = "export console",
    .synopsis = "REC [--session N | --pty NAME] [OPTION]... -o FILE\n"
                "       recount export console REC --list [OPTION]...",
    .summary = "Write the serial console or an SSH session as asciicast",
    .description = "A session on a pty comes with what was typed, passwords included, and with\n"
                   "its window's sizes. Sessions are numbered from --from.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct console_settings),
    .groups = {{destination_options, offsetof(struct console_settings, output)},
               {console_options},
               {jobs_options, offsetof(struct console_settings, analysis.jobs)},
               ANALYSIS_GROUPS(span_options, struct console_settings)},
    .run = export_console,
};
