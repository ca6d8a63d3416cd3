#include "cli/analysis.h"

#include "base/alloc.h"
#include "cli/confine.h"
#include "cli/follow.h"
#include "cli/output.h"
#include "cli/stop.h"
#include "replayer/hooks.h"

#include <stdlib.h>

/* Some tenths of a second at most. */
#define BRANCHES_PER_CHECK (UINT64_C(1) << 24)

const struct option_spec moment_options[] = {
    {"at", "POS", option_position, offsetof(struct analysis_settings, at),
     .help = "the moment to look at (default: end)\n" POSITION_HELP},
    {"btf", "FILE", option_string, offsetof(struct analysis_settings, btf_path), .help = BTF_HELP},
    {0},
};

const struct option_spec span_options[] = {
    {"from", "POS", option_optional_position, offsetof(struct analysis_settings, from),
     .help = "begin there (default: the start)"},
    {"at", "POS", option_position, offsetof(struct analysis_settings, at),
     .help = "stop there (default: end)\n" POSITION_HELP},
    {"btf", "FILE", option_string, offsetof(struct analysis_settings, btf_path), .help = BTF_HELP},
    {0},
};

const struct option_spec stream_options[] = {
    {"from", "POS", option_optional_position, offsetof(struct analysis_settings, from),
     .help = "begin there (default: the start)"},
    {"at", "POS", option_position, offsetof(struct analysis_settings, at),
     .help = "stop there (default: end)\n" POSITION_HELP},
    {"follow", NULL, option_flag, offsetof(struct analysis_settings, follows), .help = FOLLOW_HELP},
    {"btf", "FILE", option_string, offsetof(struct analysis_settings, btf_path), .help = BTF_HELP},
    {0},
};

static struct error *attend(void *context)
{
    struct analysis *analysis = context;
    progress_show(&analysis->progress);
    return error_first(stop_check(), output_flush());
}

static bool attend_to_seek(void *context)
{
    struct analysis *analysis = context;
    progress_show(&analysis->progress);
    return stop_is_pending();
}

static struct error *open_replay(struct analysis *analysis, const char *recording,
                                 enum analysis_mode mode)
{
    const struct analysis_settings *settings = analysis->settings;
    if (settings->from.is_given && target_precedes(settings->at, settings->from.target)) {
        return error_new(ERROR_USAGE, "--at is before --from");
    }
    struct checkpoint_options checkpoints = settings->checkpoints;
    checkpoints.is_interrupted = attend_to_seek;
    checkpoints.context = analysis;
    bool seeks =
        mode == ANALYSIS_SEEKS || (settings->from.is_given && !jobs_is_scout(analysis->jobs));
    struct error *error = types_load(settings->btf_path, &analysis->spare_types);
    if (!error && settings->follows) {
        error = follow_prepare(recording, &checkpoints);
    }
    if (!error) {
        error = reading_open_unconfined(recording, &settings->engine, NULL,
                                        seeks ? &checkpoints : NULL, &analysis->replay);
    }
    if (!error && settings->follows) {
        replay_follow(analysis->replay, attend, analysis);
    }
    if (!error && seeks) {
        analysis->boots = boots_create(analysis->replay, analysis->spare_types);
    }
    return error ? error : replay_check_target(analysis->replay, settings->at);
}

struct error *analysis_open(struct analysis *analysis, const char *recording,
                            const struct analysis_settings *settings, enum analysis_mode mode)
{
    *analysis = (struct analysis){.settings = settings};
    return open_replay(analysis, recording, mode);
}

struct error *analysis_open_jobs(struct analysis *analysis, const char *recording,
                                 const struct analysis_settings *settings, const char *analyzer)
{
    *analysis = (struct analysis){.settings = settings};
    if (settings->follows && jobs_are_wanted(&settings->jobs)) {
        return error_new(ERROR_USAGE, JOBS_CANNOT_FOLLOW);
    }
    struct error *error = jobs_start(&settings->jobs, analyzer, &analysis->jobs);
    if (!error) {
        error = open_replay(analysis, recording, ANALYSIS_WATCHES);
    }
    return error ? error
                 : jobs_open(analysis->jobs, analysis->replay, settings->from, settings->at);
}

void analysis_confine(void)
{
    confine_privileges();
    stop_defer();
    confine_guest(SANDBOX_REPLAY);
}

struct error *analysis_check(void)
{
    return stop_check();
}

static struct error *arrive(struct analysis *analysis, struct error *error)
{
    progress_clear(&analysis->progress);
    if (error && error->kind != ERROR_FAILED && error->kind != ERROR_USAGE) {
        analysis->ending = error_first(analysis->ending, error);
        error = NULL;
    }
    return error_first(error, analysis_check());
}

struct error *analysis_seek(struct analysis *analysis, struct replay_target target)
{
    progress_prepare(&analysis->progress, analysis->replay, "seeking");
    return arrive(analysis, replay_seek(analysis->replay, target));
}

struct error *analysis_seek_in_linux(struct analysis *analysis)
{
    boots_read_ahead(analysis->boots);
    struct error *error = analysis_seek(analysis, analysis->settings->at);
    if (!error && !kernel_has_started(analysis->replay)) {
        error = error_new(ERROR_FAILED, "Linux has not started yet at position %s",
                          position_text(replay_position(analysis->replay)).text);
    }
    return error;
}

void analysis_report_damage(struct analysis *analysis, const char *format, ...)
{
    if (!boots_take_damage(analysis->boots)) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    char *subject = alloc_vformat(format, arguments);
    va_end(arguments);
    output_note("warning: the kernel's record of %s is damaged, or is being changed; the result "
                "may be partial",
                subject);
    free(subject);
}

struct error *analysis_begin(struct analysis *analysis)
{
    const struct optional_target *from = &analysis->settings->from;
    struct error *error = jobs_begin(analysis->jobs);
    if (error || !from->is_given || jobs_is_scout(analysis->jobs)) {
        return error;
    }
    return analysis_seek(analysis, replay_pin(analysis->replay, from->target));
}

static void attend_to_run(void *context)
{
    struct analysis *analysis = context;
    struct replay *replay = analysis->replay;
    struct error *error = attend(analysis);
    if (error) {
        replay_stop(replay, error);
    }
    hook_branch_count_roughly(replay, replay_position(replay).branches + BRANCHES_PER_CHECK,
                              attend_to_run, analysis);
}

struct error *analysis_run(struct analysis *analysis, const char *activity)
{
    struct replay *replay = analysis->replay;
    progress_prepare(&analysis->progress, replay, activity);
    hook_branch_count_roughly(replay, replay_position(replay).branches + BRANCHES_PER_CHECK,
                              attend_to_run, analysis);
    struct error *error =
        replay_finish_checkpoints(replay) ?: replay_run(replay, analysis->settings->at);
    progress_clear(&analysis->progress);
    jobs_end(analysis->jobs, error);
    error = arrive(analysis, error);
    /* A signal is the usual way to stop following, so the results until then are kept. */
    if (analysis->settings->follows && stop_is_pending()) {
        analysis->ending = error_first(analysis->ending, error);
        return NULL;
    }
    return error;
}

struct error *analysis_watch(struct analysis *analysis, const char *activity,
                             const struct monitor *monitor)
{
    struct error *error = analysis_run(analysis, activity);
    analysis_warn_of_damage(analysis, monitor);
    if (!monitor_has_found_kernel(monitor)) {
        return error ? error : error_new(ERROR_FAILED, "no Linux kernel has started by then");
    }
    if (error && monitor_has_given_up(monitor)) {
        analysis->ending = error_first(analysis->ending, error);
        return analysis_check();
    }
    return error;
}

void analysis_warn_of_damage(struct analysis *analysis, const struct monitor *monitor)
{
    if (monitor_has_met_damage(monitor) && !analysis->has_warned_of_damage) {
        analysis->has_warned_of_damage = true;
        output_note("warning: some of the guest kernel's structures are damaged, so the results "
                    "may be incomplete");
    }
}

struct error *analysis_finish(struct analysis *analysis, struct error *error)
{
    progress_clear(&analysis->progress);
    if (analysis->boots) {
        boots_destroy(analysis->boots);
    }
    replay_close(analysis->replay);
    jobs_close(analysis->jobs);
    types_free(analysis->spare_types);
    error = error_first(error, output_flush());
    stop_release();
    if (error && analysis->ending) {
        /* It may well be the cause. */
        output_note("%s", analysis->ending->message);
    }
    return error_first(error, analysis->ending);
}
