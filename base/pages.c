#include "base/pages.h"

#include <sys/mman.h>

#define HOST_PAGE_SIZE ((size_t)4 << 10)

/* A small table is not worth the time that it takes to clear a huge page. */
static size_t page_size_for(size_t size)
{
    return size >= HUGE_PAGE_SIZE / 4 ? HUGE_PAGE_SIZE : HOST_PAGE_SIZE;
}

void *pages_map(size_t size)
{
    size_t page_size = page_size_for(size);
    size = align_up(size, page_size);
    uint8_t *mapping = mmap(NULL, size + page_size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    size_t before = -(uintptr_t)mapping % page_size;
    if (before) {
        munmap(mapping, before);
    }
    munmap(mapping + before + size, page_size - before);
    /* Huge pages only make things faster, so a host that refuses them is fine. */
    (void)madvise(mapping + before, size, MADV_HUGEPAGE);
    return mapping + before;
}

void pages_unmap(void *pages, size_t size)
{
    if (pages) {
        munmap(pages, align_up(size, page_size_for(size)));
    }
}
