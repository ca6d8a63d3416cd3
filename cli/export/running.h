/* What the exports share that write their file while the replay runs. */
#pragma once

#include "cli/analysis.h"
#include "cli/destination.h"

#include <jansson.h>

/* It stays in place from opening to finishing. */
struct running_export {
    struct analysis analysis;
    struct destination destination;
    bool is_on_terminal;
    struct error *write_error;
};

/*
 * Opens both files, enters the sandbox, and goes to --from. Finish even after a failure. `analyzer`
 * is as for analysis_open_jobs(). What a scout writes goes nowhere.
 */
struct error *running_export_open(struct running_export *export, const char *recording,
                                  const struct analysis_settings *settings, const char *analyzer,
                                  const char *output) MUST_CHECK;

/* For hooks too. A failure stops the run, and is reported by running_export_finish(). */
void running_export_write(struct running_export *export, const void *data, size_t size);

/* Writes `value` as one line of ASCII, and releases it. */
void running_export_write_json(struct running_export *export, json_t *value);

/* As analysis_finish(). The file stays if all went well, or if only the recording fell short. */
struct error *running_export_finish(struct running_export *export, struct error *error) MUST_CHECK;
