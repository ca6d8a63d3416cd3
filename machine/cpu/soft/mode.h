/* Which kind of translation suits the CPU's present state. */
#pragma once

#include "machine/cpu/soft/frame.h"

/* A writable, expand-up segment with no limit, so that an offset needs only the base added. */
static inline bool segment_is_unbounded(const struct segment *segment)
{
    const unsigned kind = SEGMENT_PRESENT | SEGMENT_CODE | SEGMENT_EXPAND_DOWN | SEGMENT_WRITABLE;
    return (segment->attributes & kind) == (SEGMENT_PRESENT | SEGMENT_WRITABLE) &&
           segment->limit == UINT32_MAX;
}

/* What 32-bit translations assume. They test FS and GS for being null where they use them. */
static inline bool segments_are_flat(const struct cpu *cpu)
{
    static const uint8_t flat[] = {SEG_DS, SEG_ES, SEG_SS};
    for (size_t i = 0; i < ARRAY_SIZE(flat); i++) {
        const struct segment *segment = &cpu->segments[flat[i]];
        if (!segment_is_unbounded(segment) || (uint32_t)segment->base != 0) {
            return false;
        }
    }
    for (enum segment_register i = SEG_FS; i <= SEG_GS; i++) {
        const struct segment *segment = &cpu->segments[i];
        if ((segment->attributes & SEGMENT_PRESENT) && !segment_is_unbounded(segment)) {
            return false;
        }
    }
    return true;
}

/* Includes MODE_STEP when instructions need checks that only C makes. */
static inline unsigned mode_of(const struct cpu *cpu)
{
    unsigned mode = 0;
    bool has_ac = cpu->rflags & FLAG_AC;
    if (cpu->cpl == 3) {
        mode = MODE_USER | (has_ac && (cpu->cr0 & CR0_AM) ? MODE_STEP : 0);
    } else if (cpu->cpl != 0) {
        /* Translations take any code that is not the user's for ring 0. */
        mode = MODE_STEP | (has_ac ? MODE_KERNEL_AC : 0);
    } else if (has_ac) {
        mode = MODE_KERNEL_AC;
    }
    if (!cpu_in_64bit_mode(cpu)) {
        mode |= MODE_32BIT | (segments_are_flat(cpu) ? 0 : MODE_STEP);
    }
    return mode;
}
