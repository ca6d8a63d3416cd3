#include "cli/command.h"
#include "cli/export/memory_sealed.h"
#include "cli/export/moment.h"
#include "cli/sealing.h"
#include "stores/store.h"

#include <string.h>

struct memory_settings {
    struct moment_settings moment;
    struct image_options image;
    struct sealing_options sealing;
};

static const struct option_spec memory_options[] = {
    {"format", "FORMAT", option_image_format, offsetof(struct memory_settings, image.format),
     .help = IMAGE_FORMAT_HELP},
    {"seal", "KEY.pub", option_string_list, offsetof(struct memory_settings, sealing.key_paths),
     .help = IMAGE_SEAL_HELP},
    {0},
};

static struct error *write_plain(struct moment *moment, const void *context)
{
    const struct memory_settings *settings = context;
    struct destination *destination = &moment->destination;
    struct memory_image image;
    struct error *error = memory_image_plan(&moment->analysis, &settings->image, &image);
    for (size_t i = 0; i < image.section_count && !error; i++) {
        const struct image_section *section = &image.sections[i];
        struct ram_range range = section->range;
        struct disk_source ram = {&image, range.start + range.size, memory_image_read};
        if (section->header.size) {
            error = destination_write(destination, section->header.data, section->header.size);
        }
        error = error ? error : destination_skip(destination, section->gap);
        error = error ? error : moment_copy(moment, ram, range.start, range.size);
    }
    memory_image_free(&image);
    return error;
}

static struct error *export_sealed(const struct memory_settings *settings, const char *recording)
{
    const char *path = settings->moment.output;
    if (!path || strcmp(path, "-") == 0 || store_is_url(path)) {
        return error_new(ERROR_USAGE, "--seal needs a new file, named with -o FILE; "
                                      "'recount push --memory' sends an image to a store");
    }
    struct recipients recipients;
    struct error *error = sealing_load(&settings->sealing, NULL, &recipients);
    if (error) {
        return error;
    }
    struct analysis analysis;
    struct chunk_writer *file = NULL;
    struct janitor janitor = {0};
    error = analysis_open(&analysis, recording, &settings->moment.analysis, ANALYSIS_SEEKS);
    error = error ? error : chunk_writer_create(path, &file);
    error = error ? error : janitor_start(&janitor, path);
    error = error ? error : chunk_writer_seal(file, &recipients);
    if (!error) {
        analysis_confine();
        error = memory_sealed_write(&analysis, &settings->image, file);
    }
    chunk_writer_close(file);
    janitor_finish(&janitor, !error);
    return analysis_finish(&analysis, error);
}

static struct error *run(const void *context, const char *recording)
{
    const struct memory_settings *settings = context;
    if (settings->sealing.key_paths.count) {
        return export_sealed(settings, recording);
    }
    if (settings->image.selection.public_names.count) {
        return error_new(ERROR_USAGE, "--public needs --seal KEY.pub; without that, "
                                      "nothing is encrypted");
    }
    return moment_export(recording, &settings->moment, write_plain, settings);
}

const struct command export_memory_command = {
    .name = "export memory",
    .synopsis = "REC [OPTION]... -o FILE",
    .summary = "Write the guest's RAM, for Volatility 3 or drgn",
    .description =
        "An ELF core also has the CPU's registers and the kernel's VMCOREINFO. In a raw\n"
        "image, offsets are physical addresses. With --seal the image is encrypted, for\n"
        "'recount push' to store and 'recount unseal' to open.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct memory_settings),
    .groups = {{memory_options, 0},
               {selection_option_specs, offsetof(struct memory_settings, image.selection)},
               MOMENT_GROUPS(struct memory_settings)},
    .run = run,
};
