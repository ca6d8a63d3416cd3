#include "machine/ram.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

struct error *ram_create(struct ram *ram, uint64_t size)
{
    assert(size && page_offset(size) == 0);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) {
        return error_from_errno(errno, "cannot allocate %" PRIu64 " MiB of guest memory",
                                size / MIB);
    }
    /* Huge pages only make the guest faster, so a host that refuses them is fine. */
    (void)madvise(bytes, size, MADV_HUGEPAGE);
    *ram = (struct ram){.bytes = bytes, .size = size};
    return NULL;
}

void ram_destroy(struct ram *ram)
{
    if (ram->bytes) {
        munmap(ram->bytes, ram->size);
    }
    *ram = (struct ram){0};
}
