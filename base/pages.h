/*
 * Zeroed memory straight from the host's kernel, for large tables that are read at random. It is in
 * huge pages where the host allows, since a miss in the host's TLB can cost more than the read.
 */
#pragma once

#include "base/util.h"

#define HUGE_PAGE_SIZE ((size_t)2 << 20)

/* Returns NULL, with errno set, on failure. */
void *pages_map(size_t size);

/* `pages` may be NULL. */
void pages_unmap(void *pages, size_t size);
