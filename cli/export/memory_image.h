/* An image of the guest's RAM in one of the formats, ready to be written plain or sealed. */
#pragma once

#include "base/buffer.h"
#include "cli/export/memory_selection.h"

enum image_format {
    IMAGE_ELF,
    IMAGE_LIME,
    IMAGE_RAW,
};

#define IMAGE_FORMAT_HELP "elf (default), lime or raw"

option_parser option_image_format; /* enum image_format */

struct image_options {
    enum image_format format;
    struct selection_options selection;
};

/* In the file: the header, then `gap` zeros, then the range of RAM. */
struct image_section {
    struct buffer header;
    uint64_t gap;
    struct ram_range range;
};

struct memory_image {
    struct replay *replay;
    struct selection selection;
    struct image_section sections[REPLAY_MAX_RAM_RANGES];
    size_t section_count;
};

/* Goes to --at, where the replay must then stay. Free the image even after a failure. */
struct error *memory_image_plan(struct analysis *analysis, const struct image_options *options,
                                struct memory_image *image) MUST_CHECK;
void memory_image_free(struct memory_image *image);

uint64_t memory_image_size(const struct memory_image *image);

/* Whole pages of RAM, with zeros for those that are selected as free. It fits a disk_source. */
struct error *memory_image_read(void *image, gpa_t address, void *data, size_t size) MUST_CHECK;
