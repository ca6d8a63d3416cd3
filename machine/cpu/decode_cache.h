/*
 * Spares the decoder most instructions. Programs have millions of them, but only thousands of
 * shapes: the bytes that come before the displacement and the immediate.
 *
 * No shape is the start of another, so a trie of them needs to know nothing of x86. Each leaf holds
 * what the decoder made of the first instruction of its shape.
 */
#pragma once

#include "machine/cpu/insn.h"

#define DECODE_CACHE_NODES 4096
#define DECODE_CACHE_SHAPES 16384

struct shape {
    struct insn insn;
    struct insn_tail tail;
};

/* Zeroed, it is empty. It serves one decoder. */
struct decode_cache {
    unsigned node_count; /* without the roots, one for each mode */
    unsigned shape_count;
    /* By the next byte: 0, a node's number, or DECODE_CACHE_NODES plus a shape's. */
    uint16_t nodes[DECODE_CACHE_NODES][UINT8_MAX + 1];
    struct shape shapes[DECODE_CACHE_SHAPES];
};

/* Gives exactly what decoder_decode() does. */
enum decode_result decode_cache_decode(struct decode_cache *cache, const struct decoder *decoder,
                                       bool in_64bit_mode, const uint8_t *bytes, size_t size,
                                       struct insn *insn);
