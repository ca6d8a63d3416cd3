/*
 * Guest RAM: one host mapping, which the guest sees from address 0 up to RAM_HOLE_START and, if
 * there is more, from RAM_HOLE_END. Devices live in the hole.
 *
 * Anyone may read through ram_at(). Once the CPU has run, writes go through cpu_write_physical(),
 * which keeps the TLB and the translated code coherent.
 */
#pragma once

#include "base/error.h"
#include "base/guest.h"

#define RAM_HOLE_START (3 * GIB)
#define RAM_HOLE_END (4 * GIB)

struct ram {
    uint8_t *bytes;
    uint64_t size;
};

/* Maps `size` zeroed bytes, a whole number of pages. */
struct error *ram_create(struct ram *ram, uint64_t size) MUST_CHECK;
void ram_destroy(struct ram *ram);

/* The length of a bitmap with a bit for each page, in the order of `bytes`. */
static inline size_t ram_bitmap_words(const struct ram *ram)
{
    return align_up(ram->size / GUEST_PAGE_SIZE, 64) / 64;
}

/* The guest's address of the byte at `offset` in `bytes`. */
static inline gpa_t ram_address_of(uint64_t offset)
{
    return offset < RAM_HOLE_START ? offset : offset + (RAM_HOLE_END - RAM_HOLE_START);
}

/* The host address of `size` bytes at `address`, or NULL unless all of them are RAM. */
static inline uint8_t *ram_at(const struct ram *ram, gpa_t address, uint64_t size)
{
    uint64_t offset = address;
    uint64_t end = min_u64(ram->size, RAM_HOLE_START);
    if (address >= RAM_HOLE_END) {
        offset -= RAM_HOLE_END - RAM_HOLE_START;
        end = ram->size;
    }
    return offset < end && size <= end - offset ? ram->bytes + offset : NULL;
}
