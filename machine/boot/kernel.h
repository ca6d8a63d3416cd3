/* Reads a kernel file, a bzImage or an ELF executable, and says what to load where. */
#pragma once

#include "base/error.h"
#include "base/guest.h"

#include <asm/bootparam.h>

#define KERNEL_MAX_SEGMENTS 16
#define KERNEL_LOWEST_ADDRESS MIB /* below it lie the boot loader's and the firmware's data */

struct kernel_segment {
    gpa_t address;
    const uint8_t *data; /* borrowed from the file */
    uint64_t data_size;
    uint64_t zero_size; /* of the zeros that follow the data */
};

struct kernel {
    struct kernel_segment segments[KERNEL_MAX_SEGMENTS];
    size_t segment_count;
    gpa_t entry;
    gpa_t end;                  /* of the memory that it uses as it starts; below RAM_HOLE_START */
    uint64_t working_memory;    /* what it needs besides, to get anywhere */
    struct setup_header header; /* the bzImage's own, or a stand-in */
};

struct error *kernel_parse(const uint8_t *file, size_t size, struct kernel *kernel) MUST_CHECK;
