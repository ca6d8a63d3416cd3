/* Translates one block: a run of guest instructions within a page, up to a jump that is taken. */
#pragma once

#include "machine/cpu/soft/frame.h"

struct source {
    gva_t rip;
    unsigned mode;
    uint32_t key;
    uint32_t second_key; /* of the next page, given only after DECODE_NEEDS_MORE */
};

/*
 * The code cache has room. A result other than DECODE_OK is about the first instruction: a block
 * simply ends before any later one that does not decode.
 */
enum decode_result translate_block(struct engine *engine, const struct source *source,
                                   const struct block **block);
