/* Decompresses one stream of a format that Linux accepts for an initrd, without keeping it. */
#pragma once

#include "base/cursor.h"

enum unpack_result {
    UNPACK_DONE,
    UNPACK_CUT_OFF,
    UNPACK_DAMAGED,
    UNPACK_REFUSED, /* by the sink */
};

struct unpack_sink {
    bool (*take)(void *context, const uint8_t *bytes, size_t size);
    void *context;
};

struct unpack_format {
    const char *name;
    uint8_t magic[2];
    /* Moves `input` past the stream. NULL for the rare formats that we link no library for. */
    enum unpack_result (*unpack)(struct cursor *input, struct unpack_sink sink);
};

/* The format of the stream that starts at the cursor, or NULL. */
const struct unpack_format *unpack_identify(struct cursor input);
