/*
 * A bounds-checked reader of untrusted little-endian bytes, which it borrows.
 *
 * Failure is sticky: a read past the end sets `failed`, and it and every later read give zero or
 * NULL. A parser can read a whole structure and check once.
 */
#pragma once

#include "base/util.h"

struct cursor {
    const uint8_t *data;
    size_t size;
    size_t offset;
    bool failed;
};

struct cursor cursor_over(const void *data, size_t size);
size_t cursor_remaining(const struct cursor *cursor);
void cursor_seek(struct cursor *cursor, uint64_t offset);

/* Returns the next `size` bytes in place, and moves past them. */
const uint8_t *cursor_take(struct cursor *cursor, uint64_t size);

uint8_t cursor_u8(struct cursor *cursor);
uint16_t cursor_u16(struct cursor *cursor);
uint32_t cursor_u32(struct cursor *cursor);
uint64_t cursor_u64(struct cursor *cursor);
