#include "snippet.h"

#include "machine/cpu/fpu/fpu.h"

#include <stdlib.h>
#include <string.h>

int snippet_set_up(void **state)
{
    struct snippet *snippet = aligned_alloc(_Alignof(struct snippet), sizeof(*snippet));
    assert_non_null(snippet);
    *snippet = (struct snippet){
        .guest = rig_create_guest(TUNING_DEFAULT),
        .before = {.gpr[RSP] = READ_ONLY_PAGE,
                   .rip = ARENA_CODE,
                   .rflags = FLAG_FIXED,
                   .in_64bit_mode = true},
    };
    fpu_reset(&snippet->before.fpu);
    *state = snippet;
    return 0;
}

int snippet_tear_down(void **state)
{
    struct snippet *snippet = *state;
    guest_destroy(snippet->guest);
    free(snippet);
    return 0;
}

unsigned snippet_run(struct snippet *snippet, const uint8_t *code, size_t size)
{
    struct program program = {.start = snippet->before};
    program_clear(&program);
    memcpy(program.code + arena_offset(program.start.rip, ARENA_CODE), code, size);
    rig_run_guest(snippet->guest, &program, &snippet->after);
    return snippet->after.vector;
}

void snippet_poke(struct snippet *snippet, gva_t address, uint64_t value, size_t size)
{
    memcpy(snippet->before.data + (address - ARENA_DATA), &value, size);
}

uint64_t snippet_peek(const struct snippet *snippet, gva_t address, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, snippet->after.state.data + (address - ARENA_DATA), size);
    return value;
}

void snippet_assert_unchanged(const struct snippet *snippet)
{
    struct outcome expected = snippet->after;
    expected.state = snippet->before;
    assert_int_equal(outcome_compare(&expected, &snippet->after, true), 0);
}
