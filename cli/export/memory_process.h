/*
 * Makes a sealed image of memory in a child process, for a command that needs the network itself,
 * and so must neither replay a guest nor hold a key. The child is confined like any replay.
 */
#pragma once

#include "cli/export/memory_image.h"
#include "proto/seal.h"

#include <sys/types.h>

#define MEMORY_PROCESS_FILE_NAME "the sealed image"

struct memory_order {
    const char *recording;
    const struct analysis_settings *analysis;
    const struct image_options *image;
    const struct recipients *recipients;
};

struct memory_process {
    int file;   /* the image, which has no name */
    int report; /* a pipe from the child */
    pid_t child;
};

/* Call it before the sandbox and before any thread. Close the process even after a failure. */
struct error *memory_process_start(const struct memory_order *order,
                                   struct memory_process *process) MUST_CHECK;

/* An image can be whole in spite of an error, if the recording fell short of --at. */
struct error *memory_process_wait(const struct memory_process *process, bool *is_whole) MUST_CHECK;

/* A child that is still at work is killed when this process ends. */
void memory_process_close(const struct memory_process *process);
