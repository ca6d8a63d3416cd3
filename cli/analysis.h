/*
 * What the commands that look inside a guest share: options, the replay, progress, Ctrl-C, and the
 * exit status. A command calls, in this order:
 *
 *   analysis_open()
 *   whatever opens its other files
 *   analysis_confine()
 *   analysis_seek() to look at one position, or analysis_begin() and analysis_run() to watch
 *   analysis_finish(), whatever has failed
 */
#pragma once

#include "analyzers/linux/boots.h"
#include "analyzers/linux/monitor.h"
#include "cli/jobs.h"
#include "cli/position.h"
#include "cli/progress.h"
#include "cli/reading.h"

struct analysis_settings {
    struct optional_target from;
    struct replay_target at;
    bool follows;
    const char *btf_path;
    struct checkpoint_options checkpoints;
    struct engine_settings engine;
    struct jobs_settings jobs;
};

/* Into a struct analysis_settings: --at and --btf, and for commands that watch, --from too. */
extern const struct option_spec moment_options[];
extern const struct option_spec span_options[];

/* Those and --follow, for commands that print as they go. */
extern const struct option_spec stream_options[];

/* The last three groups of a command whose settings `type` has a member `analysis`. */
#define ANALYSIS_GROUPS(options, type)                                   \
    {options, offsetof(type, analysis)},                                 \
        {checkpoint_option_specs, offsetof(type, analysis.checkpoints)}, \
    {                                                                    \
        engine_options, offsetof(type, analysis.engine)                  \
    }

enum analysis_mode {
    ANALYSIS_SEEKS,
    ANALYSIS_WATCHES, /* takes no checkpoints, which cost time, unless there is a --from */
};

/* It stays in place from opening to finishing. */
struct analysis {
    const struct analysis_settings *settings;
    struct replay *replay;
    struct jobs *jobs;
    struct types *spare_types; /* from --btf, or NULL */
    struct boots *boots;       /* NULL if the replay cannot seek */
    struct progress progress;
    struct error *ending; /* why the replay fell short: truncated, diverged or damaged */
    bool has_warned_of_damage;
};

struct error *analysis_open(struct analysis *analysis, const char *recording,
                            const struct analysis_settings *settings,
                            enum analysis_mode mode) MUST_CHECK;

/* The same for a command that watches, and takes jobs_options. It must open nothing before. */
struct error *analysis_open_jobs(struct analysis *analysis, const char *recording,
                                 const struct analysis_settings *settings,
                                 const char *analyzer) MUST_CHECK;

/*
 * Enters the sandbox. From here on Ctrl-C, SIGTERM and a closed pipe wait for analysis_check(), the
 * first two for a few seconds at most.
 */
void analysis_confine(void);

/* Fails if the user wants to stop. Seeks and runs ask by themselves; other long loops should. */
struct error *analysis_check(void) MUST_CHECK;

/*
 * These succeed where the recording ends badly too, since what came before is worth reporting, and
 * keep that ending for analysis_finish().
 */
struct error *analysis_seek(struct analysis *analysis, struct replay_target target) MUST_CHECK;

/* Goes to --at, and fails unless Linux runs there. Quicker than seeking and then asking `boots`. */
struct error *analysis_seek_in_linux(struct analysis *analysis) MUST_CHECK;

/* Warns if a kernel of `boots` has met damage since the last call. `format` names what was read. */
void analysis_report_damage(struct analysis *analysis, const char *format, ...) PRINTF_LIKE(2, 3);

/* Goes to --from, if that is given, or to the segment of --part. Add hooks afterwards. */
struct error *analysis_begin(struct analysis *analysis) MUST_CHECK;

/*
 * Ends seeking, and runs to --at. Hooks that print call progress_clear() first; stdout is flushed
 * now and then.
 */
struct error *analysis_run(struct analysis *analysis, const char *activity) MUST_CHECK;

/*
 * The same for an analyzer of Linux. Fails if no kernel starts. A later one that cannot be analysed
 * is an ending. Warns of damage.
 */
struct error *analysis_watch(struct analysis *analysis, const char *activity,
                             const struct monitor *monitor) MUST_CHECK;

/* For further monitors of the same run. The warning is given once. */
void analysis_warn_of_damage(struct analysis *analysis, const struct monitor *monitor);

/* Frees everything, and returns `error` or else the ending. After a signal it does not return. */
struct error *analysis_finish(struct analysis *analysis, struct error *error) MUST_CHECK;
