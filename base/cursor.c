#include "base/cursor.h"

#include <string.h>

struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.data = data, .size = size};
}

size_t cursor_remaining(const struct cursor *cursor)
{
    return cursor->failed ? 0 : cursor->size - cursor->offset;
}

void cursor_seek(struct cursor *cursor, uint64_t offset)
{
    if (offset > cursor->size) {
        cursor->failed = true;
    } else {
        cursor->offset = offset;
    }
}

const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->failed || size > cursor_remaining(cursor)) {
        cursor->failed = true;
        return NULL;
    }
    const uint8_t *bytes = cursor->data + cursor->offset;
    cursor->offset += size;
    return bytes;
}

static uint64_t take_integer(struct cursor *cursor, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = cursor_take(cursor, size);
    if (bytes) {
        memcpy(&value, bytes, size);
    }
    return value;
}

uint8_t cursor_u8(struct cursor *cursor)
{
    return take_integer(cursor, sizeof(uint8_t));
}

uint16_t cursor_u16(struct cursor *cursor)
{
    return take_integer(cursor, sizeof(uint16_t));
}

uint32_t cursor_u32(struct cursor *cursor)
{
    return take_integer(cursor, sizeof(uint32_t));
}

uint64_t cursor_u64(struct cursor *cursor)
{
    return take_integer(cursor, sizeof(uint64_t));
}
