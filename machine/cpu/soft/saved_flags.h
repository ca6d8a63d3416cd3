/* The status flags as translated code saves them: AH as lahf gives it, and OF in AL. */
#pragma once

#include "machine/cpu/x86.h"

/* Comparing the saved OF, which is 0 or 1, with this overflows exactly when it is 1. */
#define OVERFLOW_PROBE (-127)

static inline uint32_t flags_to_saved(uint64_t rflags)
{
    return (rflags & FLAGS_STATUS & UINT8_MAX) << 8 | !!(rflags & FLAG_OF);
}

static inline uint64_t flags_from_saved(uint32_t saved)
{
    return ((saved >> 8) & FLAGS_STATUS & UINT8_MAX) | (saved & 1 ? FLAG_OF : 0);
}
