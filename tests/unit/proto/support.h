/* Helpers for the tests of the recording format and of the layers above it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Both free the error. */
void expect_success(struct error *error);
void expect_error(struct error *error, enum error_kind kind, const char *text);

/* Group fixtures: the tests run in a new directory, which is then removed. */
int enter_scratch_directory(void **state);
int leave_scratch_directory(void **state);

/* Replaces the file. */
void save_file(const char *path, const void *data, size_t size);
struct buffer load_file(const char *path);

/* A seeded generator, so that a failure repeats. */
uint64_t next_random(uint64_t *seed);
void fill_random(uint64_t *seed, void *data, size_t size);
