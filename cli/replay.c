#include "cli/command.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/progress.h"
#include "cli/reading.h"
#include "replayer/digests.h"
#include "replayer/hooks.h"

#include <stdio.h>
#include <unistd.h>

/* Often enough that a reader of the console sees no delay. */
#define BRANCHES_PER_FLUSH (UINT64_C(1) << 22)

struct replay_settings {
    struct replay_target until;
    struct engine_settings engine;
};

static const struct option_spec replay_options[] = {
    {"until", "POS", option_position, offsetof(struct replay_settings, until),
     .help = "stop there\n" POSITION_HELP},
    {"gdb", "ADDR", option_not_built, .help = "not in this version"},
    {"follow", NULL, option_not_built, .help = "not in this version"},
    {0},
};

static void write_console(void *context, const uint8_t *bytes, size_t size)
{
    (void)context;
    fwrite(bytes, 1, size, stdout);
}

static void flush_console(void *context)
{
    struct replay *replay = context;
    struct error *error = output_flush();
    if (error) {
        replay_stop(replay, error);
    }
    hook_branch_count(replay, replay_position(replay).branches + BRANCHES_PER_FLUSH, flush_console,
                      replay);
}

static void report(const struct replay *replay)
{
    output_note("replay %s at position %s, %s after the start",
                replay_is_complete(replay) ? "complete" : "stopped",
                position_text(replay_position(replay)).text,
                elapsed_text(replay_elapsed(replay)).text);
    if (!replay_is_complete(replay)) {
        return;
    }
    const struct replay_digests *digests = replay_final_digests(replay);
    output_note("memory digest %s", hex_text(digests->memory, MEMORY_DIGEST_SIZE).text);
    for (size_t i = 0; i < digests->disk_count; i++) {
        output_note("disk %zu digest %s", i, hex_text(digests->disks[i], DISK_DIGEST_SIZE).text);
    }
}

static struct error *play(struct replay *replay, struct replay_target until)
{
    /* On a terminal the console shows the progress, and a second line would garble it. */
    struct progress progress = {0};
    if (!isatty(STDOUT_FILENO)) {
        progress_start(&progress, replay, "replaying");
    }
    flush_console(replay);
    struct error *error = replay_run(replay, until);
    progress_clear(&progress);
    error = error_first(output_flush(), error);
    if (!error) {
        report(replay);
    }
    return error;
}

static struct error *run(const void *context, const char *recording)
{
    const struct replay_settings *settings = context;
    struct replay *replay = NULL;
    struct error *error = reading_open_replay(recording, &settings->engine, write_console, &replay);
    if (!error) {
        error = play(replay, settings->until);
    }
    replay_close(replay);
    return error;
}

const struct command replay_command = {
    .name = "replay",
    .synopsis = "REC [OPTION]...",
    .summary = "Replay a recording, and check that it repeats exactly",
    .description = "The guest's console goes to stdout byte for byte, terminal control sequences\n"
                   "included. How the replay ended, and the final digests, go to stderr.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct replay_settings),
    .groups = {{replay_options, 0}, {engine_options, offsetof(struct replay_settings, engine)}},
    .run = run,
};
