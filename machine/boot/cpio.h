/* Follows the framing of "newc" cpio archives, which Linux unpacks, in pieces of any size. */
#pragma once

#include "base/util.h"

#define CPIO_HEADER_SIZE 110

/* A zeroed struct is at the start. */
struct cpio_walk {
    char header[CPIO_HEADER_SIZE];
    size_t header_size; /* how much of the next header has come */
    uint64_t body_left; /* of the current entry's name and content */
    uint64_t entry_count;
    uint64_t content_size; /* of all files so far */
    bool malformed;
};

/*
 * Takes entries and the zeros between them, and returns how many bytes that was. It stops short at
 * a malformed header, and at a byte between entries that cannot start one.
 */
size_t cpio_walk(struct cpio_walk *walk, const uint8_t *bytes, size_t size);

bool cpio_is_between_entries(const struct cpio_walk *walk);
