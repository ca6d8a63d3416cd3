#include "machine/cpu/fpu/x87.h"
#include "rig.h"

#include <stdio.h>
#include <string.h>

#define DATA_LINE 16
#define MAX_LINES 12

struct comparison {
    bool prints;
    unsigned differences;
};

static void print_number(const uint8_t *bytes, size_t size)
{
    while (size-- > 0) {
        printf("%02x", bytes[size]);
    }
}

static void compare(struct comparison *comparison, const char *name, size_t index,
                    const void *expected, const void *actual, size_t size)
{
    if (memcmp(expected, actual, size) == 0) {
        return;
    }
    if (comparison->differences++ < MAX_LINES && comparison->prints) {
        printf("  %s[%#zx]: expected ", name, index);
        print_number(expected, size);
        printf(", got ");
        print_number(actual, size);
        printf("\n");
    }
}

#define COMPARE(comparison, expected, actual, index, field)                  \
    compare(comparison, #field, index, &(expected)->field, &(actual)->field, \
            sizeof((actual)->field))

static void compare_fpu(struct comparison *comparison, const struct fpu *expected,
                        const struct fpu *actual)
{
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        COMPARE(comparison, expected, actual, i, ymm[i].u8);
    }
    for (size_t i = 0; i < X87_REGISTER_COUNT; i++) {
        COMPARE(comparison, expected, actual, i, x87.stack[i]);
    }
    COMPARE(comparison, expected, actual, 0, mxcsr);
    COMPARE(comparison, expected, actual, 0, x87.control);
    COMPARE(comparison, expected, actual, 0, x87.status);
    COMPARE(comparison, expected, actual, 0, x87_last_rip);
    uint8_t tags[] = {x87_abridged_tags(&expected->x87), x87_abridged_tags(&actual->x87)};
    compare(comparison, "x87.tags", 0, &tags[0], &tags[1], 1);
}

unsigned outcome_compare(const struct outcome *expected, const struct outcome *actual, bool prints)
{
    struct comparison comparison = {.prints = prints};
    COMPARE(&comparison, expected, actual, 0, vector);
    COMPARE(&comparison, expected, actual, 0, error_code);
    COMPARE(&comparison, expected, actual, 0, fault_address);
    COMPARE(&comparison, expected, actual, 0, branches);
    COMPARE(&comparison, expected, actual, 0, state.rip);
    COMPARE(&comparison, expected, actual, 0, state.rflags);
    COMPARE(&comparison, expected, actual, 0, state.fs_base);
    COMPARE(&comparison, expected, actual, 0, state.gs_base);
    for (size_t i = 0; i < GPR_COUNT; i++) {
        COMPARE(&comparison, expected, actual, i, state.gpr[i]);
    }
    compare_fpu(&comparison, &expected->state.fpu, &actual->state.fpu);
    if (memcmp(expected->state.data, actual->state.data, ARENA_DATA_SIZE) != 0) {
        for (size_t at = 0; at < ARENA_DATA_SIZE; at += DATA_LINE) {
            compare(&comparison, "data", at, expected->state.data + at, actual->state.data + at,
                    DATA_LINE);
        }
    }
    return comparison.differences;
}
