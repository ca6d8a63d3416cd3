/* Names generated code for Linux's `perf`, which reads /tmp/perf-PID.map when it makes a report. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct perf_map;

/* Replaces this process's map. Call it before entering the sandbox. */
struct error *perf_map_open(struct perf_map **map) MUST_CHECK;

/* These do nothing if `map` is NULL. A failed write only leaves code without a name. */
void perf_map_close(struct perf_map *map);

/* Calls `size` bytes at `code` "KIND:ADDRESS", after the guest's code that they stand for. */
void perf_map_add(struct perf_map *map, const void *code, size_t size, const char *kind,
                  uint64_t guest_address);
