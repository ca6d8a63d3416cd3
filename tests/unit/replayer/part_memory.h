/* Keeping a part in memory: a part_write_fn for a buffer, and a part_read_fn for a cursor. */
#pragma once

#include "support.h"

#include "base/cursor.h"

#include <string.h>

static inline struct error *write_part(void *part, const void *data, size_t size)
{
    buffer_append(part, data, size);
    return NULL;
}

static inline struct error *read_part(void *unread, void *data, size_t size)
{
    const uint8_t *bytes = cursor_take(unread, size);
    assert_non_null(bytes);
    memcpy(data, bytes, size);
    return NULL;
}
