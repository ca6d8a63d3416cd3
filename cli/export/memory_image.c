#include "cli/export/memory_image.h"

#include "cli/export/vmcore.h"
#include "cli/output.h"

#include <inttypes.h>
#include <string.h>

#define LIME_MAGIC 0x4c694d45
#define LIME_VERSION 1

struct lime_header {
    uint32_t magic;
    uint32_t version;
    uint64_t first;
    uint64_t last;
    uint64_t reserved;
};

struct error *option_image_format(const char *text, void *field)
{
    static const char *const names[] = {
        [IMAGE_ELF] = "elf", [IMAGE_LIME] = "lime", [IMAGE_RAW] = "raw"};
    size_t index = 0;
    struct error *error = option_choose(text, names, ARRAY_SIZE(names), &index);
    *(enum image_format *)field = index;
    return error;
}

/* The memory of a guest that cannot be analysed is evidence all the same. */
static struct error *find_placement(struct analysis *analysis, struct placement *placement)
{
    struct position position = replay_position(analysis->replay);
    const struct kernel *kernel = NULL;
    struct error *problem = kernel_has_started(analysis->replay)
                                ? boots_kernel(analysis->boots, &kernel)
                                : error_new(ERROR_FAILED, "Linux has not started at this position");
    if (!position_equal(position, replay_position(analysis->replay))) {
        return problem;
    }
    if (!problem) {
        placement_read(kernel, placement);
    }
    if (!*placement->vmcoreinfo) {
        output_note("the image has no VMCOREINFO note: %s",
                    problem ? problem->message : "the kernel has none at this position");
    }
    error_free(problem);
    return NULL;
}

static struct error *make_elf_header(struct analysis *analysis, struct buffer *header)
{
    struct placement placement = {0};
    struct error *error = find_placement(analysis, &placement);
    if (!error) {
        vmcore_write_header(analysis->replay, &placement, header);
    }
    return error;
}

static void plan_sections(struct memory_image *image, enum image_format format)
{
    struct ram_range ranges[REPLAY_MAX_RAM_RANGES];
    image->section_count = replay_ram_ranges(image->replay, ranges);
    gpa_t previous_end = 0;
    for (size_t i = 0; i < image->section_count; i++) {
        struct image_section *section = &image->sections[i];
        gpa_t end = ranges[i].start + ranges[i].size;
        section->range = ranges[i];
        if (format == IMAGE_LIME) {
            struct lime_header header = {LIME_MAGIC, LIME_VERSION, ranges[i].start, end - 1, 0};
            buffer_append(&section->header, &header, sizeof(header));
        } else if (format == IMAGE_RAW) {
            section->gap = ranges[i].start - previous_end;
        }
        previous_end = end;
    }
}

struct error *memory_image_plan(struct analysis *analysis, const struct image_options *options,
                                struct memory_image *image)
{
    *image = (struct memory_image){.replay = analysis->replay};
    struct error *error = analysis_seek(analysis, analysis->settings->at);
    error = error ? error : selection_make(analysis, &options->selection, &image->selection);
    if (!error && options->format == IMAGE_ELF) {
        error = make_elf_header(analysis, &image->sections[0].header);
    }
    if (!error) {
        plan_sections(image, options->format);
    }
    return error;
}

void memory_image_free(struct memory_image *image)
{
    selection_free(&image->selection);
    for (size_t i = 0; i < ARRAY_SIZE(image->sections); i++) {
        buffer_free(&image->sections[i].header);
    }
}

uint64_t memory_image_size(const struct memory_image *image)
{
    uint64_t size = 0;
    for (size_t i = 0; i < image->section_count; i++) {
        const struct image_section *section = &image->sections[i];
        size += section->header.size + section->gap + section->range.size;
    }
    return size;
}

struct error *memory_image_read(void *image, gpa_t address, void *data, size_t size)
{
    const struct memory_image *source = image;
    for (size_t done = 0; done < size; done += GUEST_PAGE_SIZE) {
        uint8_t *page = (uint8_t *)data + done;
        if (page_set_has(&source->selection.free, (address + done) / GUEST_PAGE_SIZE)) {
            memset(page, 0, GUEST_PAGE_SIZE);
        } else if (!replay_read_physical(source->replay, address + done, page, GUEST_PAGE_SIZE)) {
            return error_new(ERROR_FAILED, "there is no RAM at %#" PRIx64, address + done);
        }
    }
    return NULL;
}
