#pragma once

#include <stdbool.h>

/* Records a guest of 32 MiB until it powers off, and says whether that worked. `disk` may be NULL.
 */
bool record_guest(const char *kernel, const char *disk, const char *output, const char *console);
