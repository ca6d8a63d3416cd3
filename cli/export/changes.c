#include "analyzers/linux/changes/changes.h"
#include "base/buffer.h"
#include "base/escape.h"
#include "cli/command.h"
#include "cli/export/running.h"
#include "cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct changes_settings {
    struct analysis_settings analysis;
    const char *output;
    enum output_format format;
    const char *path;
    uint32_t pid;
    const char *command;
};

static const struct option_spec changes_options[] = {
    {"path", "PATH", option_string, offsetof(struct changes_settings, path),
     .help = "only this file, or what is in this directory"},
    {"pid", "N", option_count, offsetof(struct changes_settings, pid),
     .help = "only what this process did"},
    {"comm", "NAME", option_string, offsetof(struct changes_settings, command),
     .help = "only what processes of this name did"},
    {0},
};

struct listing {
    const struct changes_settings *settings;
    struct running_export export;
};

static const char *type_name(uint32_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return "file";
    case S_IFDIR:
        return "directory";
    case S_IFLNK:
        return "symlink";
    case S_IFIFO:
        return "fifo";
    case S_IFSOCK:
        return "socket";
    default:
        return "device";
    }
}

static bool is_within(const char *path, const char *top)
{
    size_t length = strlen(top);
    while (length > 0 && top[length - 1] == '/') {
        length--;
    }
    return path && strncmp(path, top, length) == 0 && (!path[length] || path[length] == '/');
}

/* A file also comes and goes when a directory above it is renamed. */
static bool touches(const struct file_change *change, const char *path)
{
    return is_within(change->path, path) ||
           (change->new_path &&
            (is_within(change->new_path, path) || is_within(path, change->path) ||
             is_within(path, change->new_path)));
}

static bool is_wanted(const struct changes_settings *settings, const struct file_change *change)
{
    return (!settings->pid || change->actor.pid == settings->pid) &&
           command_matches(settings->command, change->actor.command) &&
           (!settings->path || touches(change, settings->path));
}

static void set_guest_text(json_t *line, const char *key, const char *text)
{
    if (text) {
        json_object_set_new(line, key, output_json_escaped(text));
    }
}

static void write_json(struct running_export *export, const struct file_change *change)
{
    json_t *line =
        json_pack("{ss ss ss ss sI sI sI sI}", "change", change_kind_name(change->kind), "type",
                  type_name(change->mode), "position", position_text(change->position).text, "time",
                  time_text(change->time).text, "pid", (json_int_t)change->actor.pid, "uid",
                  (json_int_t)change->actor.uid, "inode", (json_int_t)change->inode, "size",
                  (json_int_t)change->size);
    set_guest_text(line, "comm", change->actor.command);
    set_guest_text(line, "path", change->path);
    set_guest_text(line, "new_path", change->new_path);
    set_guest_text(line, "detail", change->detail);
    running_export_write_json(export, line);
}

static void append_guest_text(struct buffer *line, const char *before, const char *text,
                              const char *after)
{
    if (text) {
        char *escaped = escape_for_terminal(text);
        buffer_append_format(line, "%s%s%s", before, escaped, after);
        free(escaped);
    }
}

static void write_text(struct running_export *export, const struct file_change *change)
{
    struct buffer line = {0};
    char *command = escape_for_terminal(change->actor.command);
    buffer_append_format(&line, "%-14s %s %7" PRIu32 " %-15s %-10s",
                         position_text(change->position).text, time_text(change->time).text,
                         change->actor.pid, command, change_kind_name(change->kind));
    free(command);
    append_guest_text(&line, " ", change->path,
                      S_ISDIR(change->mode) && change->path[1] ? "/" : "");
    append_guest_text(&line, " -> ", change->new_path, "");
    append_guest_text(&line, " (", change->detail, ")");
    buffer_append_format(&line, "\n");
    running_export_write(export, line.data, line.size);
    buffer_free(&line);
}

static void take_change(void *context, const struct file_change *change)
{
    struct listing *listing = context;
    if (is_wanted(listing->settings, change)) {
        (listing->settings->format == FORMAT_JSONL ? write_json : write_text)(&listing->export,
                                                                              change);
    }
}

static struct error *list_changes(struct listing *listing)
{
    struct analysis *analysis = &listing->export.analysis;
    struct changes *changes = changes_create(analysis->replay, analysis->spare_types,
                                             (struct change_sink){take_change, listing});
    struct error *error = analysis_watch(analysis, "listing changes", changes_monitor(changes));
    changes_destroy(changes);
    return error;
}

static struct error *run(const void *context, const char *recording)
{
    const struct changes_settings *settings = context;
    if (settings->path && *settings->path != '/') {
        return error_new(ERROR_USAGE, "--path must begin with a slash");
    }
    struct listing listing = {.settings = settings};
    struct error *error = running_export_open(&listing.export, recording, &settings->analysis,
                                              "changes", settings->output ? settings->output : "-");
    return running_export_finish(&listing.export, error ? error : list_changes(&listing));
}

const struct command export_changes_command = {
    .name = "export changes",
    .synopsis = "REC [OPTION]... [-o FILE]",
    .summary = "List the files that were created, changed, renamed and deleted",
    .description = "Each position is just before its change, so export file finds the old content\n"
                   "there. The list goes to stdout unless -o is given.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct changes_settings),
    .groups = {{changes_options, 0},
               {format_options, offsetof(struct changes_settings, format)},
               {destination_options, offsetof(struct changes_settings, output)},
               {jobs_options, offsetof(struct changes_settings, analysis.jobs)},
               ANALYSIS_GROUPS(span_options, struct changes_settings)},
    .run = run,
};
