/* Writes the routines that carry control and registers between translated code and C. */
#pragma once

#include "machine/cpu/soft/frame.h"

#define THUNKS_SIZE (2 * GUEST_PAGE_SIZE)

/* `code` has room for THUNKS_SIZE bytes. */
void thunks_generate(struct thunks *thunks, uint8_t *code);
