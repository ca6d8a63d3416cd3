#include "cli/export/running.h"

#include "cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct error *running_export_open(struct running_export *export, const char *recording,
                                  const struct analysis_settings *settings, const char *analyzer,
                                  const char *output)
{
    *export = (struct running_export){0};
    struct error *error = analysis_open_jobs(&export->analysis, recording, settings, analyzer);
    if (!error) {
        bool is_scout = jobs_is_scout(export->analysis.jobs);
        error = destination_open(&export->destination, is_scout ? "-" : output);
    }
    if (error) {
        return error;
    }
    export->is_on_terminal = isatty(fileno(export->destination.stream));
    analysis_confine();
    return analysis_begin(&export->analysis);
}

void running_export_write(struct running_export *export, const void *data, size_t size)
{
    if (export->write_error) {
        return;
    }
    if (export->is_on_terminal) {
        progress_clear(&export->analysis.progress);
    }
    export->write_error = destination_write(&export->destination, data, size);
    if (export->write_error) {
        replay_stop(export->analysis.replay, NULL);
    }
}

void running_export_write_json(struct running_export *export, json_t *value)
{
    char *line = output_json_text(value);
    running_export_write(export, line, strlen(line));
    running_export_write(export, "\n", 1);
    free(line);
}

struct error *running_export_finish(struct running_export *export, struct error *error)
{
    error = error_first(export->write_error, error);
    return analysis_finish(&export->analysis, destination_finish(&export->destination, error));
}
