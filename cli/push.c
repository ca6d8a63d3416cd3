#include "stores/push.h"
#include "base/file.h"
#include "cli/command.h"
#include "cli/confine.h"
#include "cli/export/memory_process.h"
#include "cli/export/memory_sealed.h"
#include "cli/keyring.h"
#include "cli/output.h"
#include "cli/placement.h"
#include "cli/progress.h"
#include "cli/sealing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

struct push_options {
    struct placement_options placement;
    enum output_format format;
    bool sends_memory;
    /* The rest are for that alone. */
    bool has_image_format;
    struct image_options image;
    struct sealing_options sealing;
    struct analysis_settings analysis;
};

#define FIELD(name) offsetof(struct push_options, name)

static const struct option_spec url_operand = {"url", "URL", option_string_list,
                                               .offset = FIELD(placement.urls)};

static const struct option_spec push_option_specs[] = {
    {"copies", "N", option_count, FIELD(placement.copies), .help = COPIES_HELP},
    {"timeout", "TIME", option_period, FIELD(placement.timeout),
     .help = "give up when nothing has been stored for this\nlong (60s)"},
    {0},
};

static struct error *take_image_format(const char *text, void *settings)
{
    struct push_options *options = settings;
    options->has_image_format = true;
    return option_image_format(text, &options->image.format);
}

static const struct option_spec memory_option_specs[] = {
    {"memory", NULL, option_flag, FIELD(sends_memory),
     .help = "send an image of the guest's RAM in place of REC;\nthe options from here to "
             "--fetch-cache are for that"},
    {"image-format", "FORMAT", take_image_format, .help = IMAGE_FORMAT_HELP},
    {"seal", "KEY.pub", option_string_list, FIELD(sealing.key_paths), .help = IMAGE_SEAL_HELP},
    {0},
};

static void show_progress(void *progress, uint64_t done, uint64_t total)
{
    progress_show_bytes(progress, done, total);
}

static void print_result(enum output_format format, const struct push_result *result)
{
    char recording[sizeof("0123456789abcdef")];
    snprintf(recording, sizeof(recording), "%016" PRIx64, result->recording);
    if (format == FORMAT_JSONL) {
        output_json_line(json_pack("{ss sI sI sI}", "recording", recording, "bytes",
                                   (json_int_t)result->size, "sent_objects",
                                   (json_int_t)result->sent_objects, "sent_bytes",
                                   (json_int_t)result->sent_bytes));
        return;
    }
    printf("all %" PRIu64 " bytes of #%s are stored; objects sent: %" PRIu64 ", of %.1f MiB\n",
           result->size, recording, result->sent_objects, (double)result->sent_bytes / MIB);
}

static void confine_to_stores(const struct placement *placement)
{
    keyring_forget();
    signal(SIGPIPE, SIG_IGN);
    confine(store_set_adding_profile(placement->stores));
}

static struct error *push(const struct push_options *options, int fd, const char *name,
                          const struct placement *placement)
{
    struct progress progress;
    progress_prepare(&progress, NULL, "pushing");
    struct push_settings settings = {
        *placement, placement_timeout(&options->placement), show_progress, &progress,
        options->sends_memory ? "another push needs empty folders, since it seals the image anew"
                              : "another push would carry on"};
    struct push_result result;
    struct error *error = push_file(fd, name, &settings, &result);
    progress_clear(&progress);
    if (!error) {
        print_result(options->format, &result);
    }
    return error;
}

static struct error *push_as_it_is(const struct push_options *options, const char *path,
                                   const struct placement *placement)
{
    if (store_is_url(path)) {
        return error_new(ERROR_USAGE, "push reads a file, and %s is a store: pull it first", path);
    }
    if (keyring_given()->count) {
        output_note("warning: --key is used only with --memory; %s is sent as it is", path);
    }
    int fd;
    uint64_t size;
    struct error *error = file_open(path, path, O_RDONLY, &fd, &size);
    if (error) {
        return error;
    }
    if (file_is_locked(fd)) {
        error = error_new(ERROR_FAILED,
                          "%s is still being written; 'record --ship' stores it as it grows", path);
    } else {
        confine_to_stores(placement);
        error = push(options, fd, path, placement);
    }
    close(fd);
    return error;
}

/* As with `export memory`, a recording that falls short of --at gives an image and its status. */
static struct error *push_when_made(const struct push_options *options,
                                    const struct memory_process *process,
                                    const struct placement *placement)
{
    bool is_whole;
    struct error *ending = memory_process_wait(process, &is_whole);
    struct error *error =
        is_whole ? push(options, process->file, MEMORY_PROCESS_FILE_NAME, placement) : NULL;
    return error_first(error, ending);
}

static struct error *push_memory(const struct push_options *options, const char *recording,
                                 const struct placement *placement)
{
    struct recipients recipients;
    struct error *error = sealing_load(&options->sealing, NULL, &recipients);
    if (error) {
        return error;
    }
    struct memory_order order = {recording, &options->analysis, &options->image, &recipients};
    struct memory_process process;
    error = memory_process_start(&order, &process);
    if (!error) {
        confine_to_stores(placement);
        error = push_check_vacant(placement->stores);
    }
    if (!error) {
        error = push_when_made(options, &process, placement);
    }
    memory_process_close(&process);
    return error;
}

static struct error *check_options(const struct push_options *options)
{
    const struct selection_options *selection = &options->image.selection;
    if (!options->placement.urls.count) {
        return error_new(ERROR_USAGE, "no store is named; usage: recount push REC URL...");
    }
    if (options->sends_memory) {
        return options->sealing.key_paths.count
                   ? NULL
                   : error_new(
                         ERROR_USAGE,
                         "--memory needs --seal KEY.pub, since a store only gets sealed files");
    }
    if (selection->zeroes_free || selection->public_names.count) {
        return error_new(ERROR_USAGE,
                         "--%s needs --memory, which sends an image of RAM: a recording's "
                         "checkpoints must stay exact, and its log may hold any process's secrets",
                         selection->zeroes_free ? "zero-free" : "public");
    }
    if (options->sealing.key_paths.count) {
        return error_new(ERROR_USAGE, "--seal needs --memory; 'recount cut --seal KEY.pub' makes a "
                                      "sealed copy of a recording");
    }
    if (options->has_image_format ||
        !bytes_are_zero((const uint8_t *)&options->analysis, sizeof(options->analysis))) {
        return error_new(ERROR_USAGE, "--at, --image-format and the options of a replay need "
                                      "--memory; without it, REC is sent as it is");
    }
    return NULL;
}

static struct error *run(const void *context, const char *path)
{
    const struct push_options *options = context;
    struct store_set stores = {0};
    struct placement placement;
    struct error *error = check_options(options);
    if (!error) {
        error = placement_open_to_add(&options->placement, &stores, &placement);
    }
    if (!error) {
        error = (options->sends_memory ? push_memory : push_as_it_is)(options, path, &placement);
    }
    store_set_close(&stores);
    return error;
}

const struct command push_command = {
    .name = "push",
    .synopsis = "REC URL... [OPTION]...",
    .summary = "Copy a sealed recording or memory image to stores",
    .description = URL_HELP
    "It sends only what they lack, so it also finishes what 'record --ship' began,\n"
    "and makes up for a copy that was lost. It needs no key.\n"
    "With --memory it replays REC, and sends what 'export memory --seal' would write.\n",
    .reads_recording = true,
    .more_recordings = &url_operand,
    .settings_size = sizeof(struct push_options),
    .groups = {{push_option_specs, 0},
               {format_options, FIELD(format)},
               {memory_option_specs, 0},
               {selection_option_specs, FIELD(image.selection)},
               ANALYSIS_GROUPS(moment_options, struct push_options)},
    .run = run,
};
