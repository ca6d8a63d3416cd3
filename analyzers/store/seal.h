/*
 * A hash after the last page of a finished store, which SQLite does not look at. It covers every
 * byte, and a key that says what the store was made from. It is written last, so a file that has
 * it is whole. It guards against accidents, and not against whoever can write the file.
 */
#pragma once

#include "base/error.h"

struct error *seal_write(int fd, uint64_t key) MUST_CHECK;
bool seal_is_intact(int fd, uint64_t key);
