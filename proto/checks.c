#include "proto/checks.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

/* The same digests, by the widest vectors that the host has. */
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

static uint64_t roll(uint64_t digest, uint64_t value)
{
    return XXH3_64bits_withSeed(&value, sizeof(value), digest);
}

/* A byte at a time, so that it does not matter how the output is divided into calls. */
void checks_add_console(struct checks *checks, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        checks->console = XXH32(&bytes[i], 1, checks->console);
    }
}

void checks_add_frame(struct checks *checks, const uint8_t *frame, size_t size)
{
    checks->frames = (uint32_t)XXH3_64bits_withSeed(frame, size, checks->frames);
}

struct input_check checks_add_input(struct checks *checks, const struct checked_state *state)
{
    checks->registers = roll(checks->registers, state->cpu_digest);
    return (struct input_check){(uint8_t)state->rip, (uint8_t)checks->registers};
}

struct mark_check checks_for_mark(const struct checks *checks, const struct checked_state *state,
                                  uint32_t memory_slice)
{
    assert(memory_slice < checks_slice_count(state->memory_size));
    uint64_t start = memory_slice * MEMORY_SLICE_SIZE;
    uint64_t size = min_u64(MEMORY_SLICE_SIZE, state->memory_size - start);
    return (struct mark_check){
        .rip = state->rip,
        .registers = roll(checks->registers, state->cpu_digest),
        .memory_slice = memory_slice,
        .memory = (uint32_t)XXH3_64bits(state->memory + start, size),
        .console = checks->console,
        .frames = checks->frames,
    };
}

void checks_digest_memory(const struct checked_state *state, uint8_t digest[MEMORY_DIGEST_SIZE])
{
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(state->memory, state->memory_size));
    memcpy(digest, canonical.digest, MEMORY_DIGEST_SIZE);
}
