#include "machine/cpu/decode_cache.h"

#include <string.h>

#define ROOT_COUNT 2
#define FIRST_SHAPE DECODE_CACHE_NODES
_Static_assert(FIRST_SHAPE + DECODE_CACHE_SHAPES <= UINT16_MAX, "a node's entry names either");

/* Returns the entry at which `bytes` leave the trie, or end. */
static unsigned follow(const struct decode_cache *cache, bool in_64bit_mode, const uint8_t *bytes,
                       size_t size)
{
    unsigned entry = in_64bit_mode;
    for (size_t i = 0; i < size; i++) {
        entry = cache->nodes[entry][bytes[i]];
        if (entry == 0 || entry >= FIRST_SHAPE) {
            break;
        }
    }
    return entry;
}

static void add_shape(struct decode_cache *cache, const uint8_t *bytes, const struct shape *shape)
{
    unsigned size = shape->insn.length - shape->tail.displacement_size - shape->tail.immediate_size;
    if (cache->shape_count == DECODE_CACHE_SHAPES ||
        ROOT_COUNT + cache->node_count + size > DECODE_CACHE_NODES) {
        memset(cache, 0, offsetof(struct decode_cache, shapes));
    }
    unsigned node = shape->insn.in_64bit_mode;
    for (unsigned i = 0; i < size - 1; i++) {
        uint16_t *next = &cache->nodes[node][bytes[i]];
        if (*next == 0) {
            *next = ROOT_COUNT + cache->node_count++;
        }
        node = *next;
    }
    cache->nodes[node][bytes[size - 1]] = FIRST_SHAPE + cache->shape_count;
    cache->shapes[cache->shape_count++] = *shape;
}

static inline int64_t read_signed(const uint8_t *bytes, unsigned size)
{
    uint64_t value = sign_extend(bytes[size - 1], 1);
    for (unsigned i = size - 1; i-- > 0;) {
        value = value << 8 | bytes[i];
    }
    return (int64_t)value;
}

static void read_tail(struct insn_tail tail, const uint8_t *bytes, struct insn *insn)
{
    const uint8_t *immediate = bytes + insn->length - tail.immediate_size;
    if (tail.displacement_size) {
        insn->memory.displacement =
            read_signed(immediate - tail.displacement_size, tail.displacement_size);
    }
    if (tail.immediate_size) {
        uint64_t mask = tail.is_immediate_signed ? UINT64_MAX : size_mask(tail.immediate_size);
        insn->immediate[0] = read_signed(immediate, tail.immediate_size) & mask;
    }
}

enum decode_result decode_cache_decode(struct decode_cache *cache, const struct decoder *decoder,
                                       bool in_64bit_mode, const uint8_t *bytes, size_t size,
                                       struct insn *insn)
{
    unsigned entry = follow(cache, in_64bit_mode, bytes, size);
    if (entry >= FIRST_SHAPE && cache->shapes[entry - FIRST_SHAPE].insn.length <= size) {
        const struct shape *shape = &cache->shapes[entry - FIRST_SHAPE];
        *insn = shape->insn;
        read_tail(shape->tail, bytes, insn);
        return DECODE_OK;
    }
    struct insn_tail tail;
    enum decode_result result =
        decoder_decode_with_tail(decoder, in_64bit_mode, bytes, size, insn, &tail);
    if (result == DECODE_OK) {
        add_shape(cache, bytes, &(struct shape){*insn, tail});
    }
    return result;
}
