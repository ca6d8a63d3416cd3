/* An image of the guest's RAM in a sealed file, for `export memory --seal` and `push --memory`. */
#pragma once

#include "cli/export/memory_image.h"
#include "proto/chunk.h"

#define IMAGE_SEAL_HELP \
    "encrypt the image, so that only the holder of KEY\ncan read it; may be repeated"

/* Call it in the sandbox. It goes to --at. `file` holds its seal and nothing else. */
struct error *memory_sealed_write(struct analysis *analysis, const struct image_options *options,
                                  struct chunk_writer *file) MUST_CHECK;
