/*
 * Allocation that cannot fail: running out of memory aborts with a message. Sizes that come from
 * a guest, a recording or a user are bounded by the caller first. Release with free().
 */
#pragma once

#include "base/util.h"

#include <stdarg.h>

void *alloc_zeroed(size_t size);
void *alloc_copy(const void *data, size_t size);
char *alloc_string(const char *text);
char *alloc_format(const char *format, ...) PRINTF_LIKE(1, 2);
char *alloc_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* As pages_map(). Release with pages_unmap(). */
void *alloc_pages(size_t size);

/* Resizes `array` to `count` elements. New elements are not initialised. */
void *alloc_resize(void *array, size_t count, size_t element_size);

/* Returns `array` with room for `needed` elements, doubling `*capacity` as required. */
void *alloc_grow(void *array, size_t *capacity, size_t needed, size_t element_size);
