#include "image.h"

#include "guest/board.h"
#include "testing.h"

#include <stdio.h>
#include <string.h>

struct header {
    uint32_t start;
    uint32_t cases_start;
    uint32_t cases_end;
};

void image_load(struct image *image)
{
    assert_null(ram_create(&image->memory, RAM_SIZE));
    FILE *file = fopen(IMAGE_PATH, "rb");
    assert_non_null(file);
    image->size = fread(image->memory.bytes, 1, RAM_SIZE, file);
    fclose(file);

    const struct header *header = (const void *)image->memory.bytes;
    assert_int_equal(header->cases_end, image->size);
    image->start = header->start;
    image->cases = (const void *)(image->memory.bytes + header->cases_start);
    image->case_count = (header->cases_end - header->cases_start) / sizeof(*image->cases);
}

void image_release(struct image *image)
{
    ram_destroy(&image->memory);
}

const char *image_text(const struct image *image, uint32_t address)
{
    return (const char *)image->memory.bytes + address;
}

const struct guest_case *image_find_case(const struct image *image, const char *name)
{
    for (size_t i = 0; i < image->case_count; i++) {
        if (strcmp(image_text(image, image->cases[i].name), name) == 0) {
            return &image->cases[i];
        }
    }
    fail_msg("no guest program is named %s", name);
    return NULL;
}
