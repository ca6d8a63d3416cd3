#include "machine/boot/cpio.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC_SIZE 6
#define FIELD_SIZE 8
#define FIELD_CONTENT_SIZE 6
#define FIELD_NAME_SIZE 11
#define ALIGNMENT 4

bool cpio_is_between_entries(const struct cpio_walk *walk)
{
    return !walk->header_size && !walk->body_left;
}

static uint64_t read_field(struct cpio_walk *walk, unsigned index)
{
    char digits[FIELD_SIZE + 1] = {0};
    memcpy(digits, walk->header + MAGIC_SIZE + index * FIELD_SIZE, FIELD_SIZE);
    walk->malformed |= strspn(digits, "0123456789abcdefABCDEF") != FIELD_SIZE;
    return strtoul(digits, NULL, 16);
}

static void start_entry(struct cpio_walk *walk)
{
    walk->malformed = memcmp(walk->header, "070701", MAGIC_SIZE) != 0 &&
                      memcmp(walk->header, "070702", MAGIC_SIZE) != 0;
    uint64_t name_size = read_field(walk, FIELD_NAME_SIZE);
    uint64_t content_size = read_field(walk, FIELD_CONTENT_SIZE);
    if (!walk->malformed) {
        /* The padding after the content passes as zeros between entries. */
        walk->body_left =
            align_up(CPIO_HEADER_SIZE + name_size, ALIGNMENT) - CPIO_HEADER_SIZE + content_size;
        walk->header_size = 0;
        walk->entry_count++;
        walk->content_size += content_size;
    }
}

size_t cpio_walk(struct cpio_walk *walk, const uint8_t *bytes, size_t size)
{
    size_t taken = 0;
    while (taken < size && !walk->malformed) {
        if (walk->body_left) {
            size_t count = min_u64(walk->body_left, size - taken);
            walk->body_left -= count;
            taken += count;
        } else if (walk->header_size || bytes[taken] == '0') {
            walk->header[walk->header_size++] = (char)bytes[taken++];
            if (walk->header_size == CPIO_HEADER_SIZE) {
                start_entry(walk);
            }
        } else if (bytes[taken] == 0) {
            taken++;
        } else {
            break;
        }
    }
    return taken;
}
