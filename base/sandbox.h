/*
 * Confines the process with a seccomp allow-list, for when a guest or a recording has found a bug
 * in us. Enter it once set-up is done and every file is open. It covers all threads, present and
 * future, and cannot be left.
 *
 * A system call that is not allowed fails with EPERM.
 */
#pragma once

#include "base/error.h"

/* Each profile includes the one before, but for the last, which includes only the first. */
enum sandbox_profile {
    SANDBOX_REPLAY,         /* memory, threads, signals, clocks, and descriptors already open */
    SANDBOX_RECORD,         /* flushing open files, and setting the terminal's modes */
    SANDBOX_RECORD_NETWORK, /* IP sockets, and opening files to read */
    SANDBOX_DEBUG,          /* accepting connections, on a socket that already listens */
};

/*
 * Fails where the host has no seccomp filters, as under qemu-x86_64. The process then works as
 * before, so the caller prints the error as a warning and carries on.
 */
struct error *sandbox_enter(enum sandbox_profile profile) MUST_CHECK;
