#include "machine/ram.h"

#include "base/pages.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>

struct error *ram_create(struct ram *ram, uint64_t size)
{
    assert(size && page_offset(size) == 0);
    /* Aligned, as KVM needs it to be in order to use huge pages. */
    void *bytes = pages_map(size);
    if (!bytes) {
        return error_from_errno(errno, "cannot allocate %" PRIu64 " MiB of guest memory",
                                size / MIB);
    }
    *ram = (struct ram){.bytes = bytes, .size = size};
    return NULL;
}

void ram_destroy(struct ram *ram)
{
    pages_unmap(ram->bytes, ram->size);
    *ram = (struct ram){0};
}
