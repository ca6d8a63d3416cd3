/*
 * The digests by which a replay checks itself. The recorder and the replayer feed them the same
 * way, and their definitions are part of the recording format. They detect a divergence; damage to
 * the file is the hash chain's job.
 */
#pragma once

#include "base/guest.h"

#define MEMORY_SLICE_SIZE (2 * MIB)
#define MEMORY_DIGEST_SIZE 16

/* Running digests. A zeroed struct is that of a new machine. */
struct checks {
    uint64_t registers; /* of the CPU at every input so far */
    uint32_t console;
    uint32_t frames;
};

/*
 * What an input carries. It can be this short because the digest rolls on: a difference that one
 * input misses gets a fresh chance at each later one, and meets all 64 bits at the next mark.
 */
struct input_check {
    uint8_t rip;
    uint8_t registers;
};

/* What a mark carries. */
struct mark_check {
    gva_t rip;
    uint64_t registers;
    uint32_t memory_slice;
    uint32_t memory;
    uint32_t console;
    uint32_t frames;
};

/* The machine, as the checks see it. */
struct checked_state {
    gva_t rip;
    uint64_t cpu_digest;
    const uint8_t *memory;
    uint64_t memory_size;
};

void checks_add_console(struct checks *checks, const uint8_t *bytes, size_t size);
void checks_add_frame(struct checks *checks, const uint8_t *frame, size_t size);
struct input_check checks_add_input(struct checks *checks, const struct checked_state *state);

/* `memory_slice` is below checks_slice_count(). */
struct mark_check checks_for_mark(const struct checks *checks, const struct checked_state *state,
                                  uint32_t memory_slice);

static inline uint64_t checks_slice_count(uint64_t memory_size)
{
    return (memory_size - 1) / MEMORY_SLICE_SIZE + 1;
}

void checks_digest_memory(const struct checked_state *state, uint8_t digest[MEMORY_DIGEST_SIZE]);
