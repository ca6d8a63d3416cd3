/* What the foreman leaves to a scout: its files for parts, and a line on which it gets tasks. */
#pragma once

#include "base/error.h"

#define POST_FILE_COUNT 2

struct task {
    uint64_t segment;
    uint64_t file; /* which one takes the part; it is empty */
};

struct post {
    int line; /* a byte from the scout says that its part is whole, and a task answers it */
    int files[POST_FILE_COUNT];
    struct task task;
    uint64_t written; /* of that part */
};

/* A part_write_fn, for a struct post. */
struct error *post_write(void *context, const void *data, size_t size);

/* Hands the part in, and waits for another task. Returns false if none will come. */
bool post_take_task(struct post *post);
