#include "cli/export/memory_sealed.h"

#include "proto/sealed_export.h"

static struct error *seal_page(struct memory_image *image, gpa_t address,
                               struct export_writer *writer)
{
    uint8_t page[GUEST_PAGE_SIZE];
    bool is_public = page_set_has(&image->selection.public, address / GUEST_PAGE_SIZE);
    struct error *error = memory_image_read(image, address, page, sizeof(page));
    return error ? error
                 : export_writer_add(writer, bytes_are_zero(page, sizeof(page)) ? NULL : page,
                                     sizeof(page), is_public ? EXPOSURE_PUBLIC : EXPOSURE_PRIVATE);
}

static struct error *seal_section(struct memory_image *image, const struct image_section *section,
                                  struct export_writer *writer, struct progress *progress)
{
    struct error *error =
        export_writer_add(writer, section->header.data, section->header.size, EXPOSURE_PRIVATE);
    error = error ? error : export_writer_add(writer, NULL, section->gap, EXPOSURE_PRIVATE);
    progress_prepare(progress, image->replay, "sealing");
    for (uint64_t done = 0; done < section->range.size && !error; done += GUEST_PAGE_SIZE) {
        if (done % EXPORT_WINDOW_SIZE == 0) {
            progress_show_bytes(progress, done, section->range.size);
            error = analysis_check();
        }
        error = error ? error : seal_page(image, section->range.start + done, writer);
    }
    progress_clear(progress);
    return error;
}

struct error *memory_sealed_write(struct analysis *analysis, const struct image_options *options,
                                  struct chunk_writer *file)
{
    struct memory_image image;
    struct export_writer *writer = NULL;
    struct error *error = memory_image_plan(analysis, options, &image);
    error = error ? error : export_writer_create(file, memory_image_size(&image), &writer);
    for (size_t i = 0; i < image.section_count && !error; i++) {
        error = seal_section(&image, &image.sections[i], writer, &analysis->progress);
    }
    export_writer_free(writer);
    memory_image_free(&image);
    analysis_report_damage(analysis, "what was to be exported");
    return error;
}
