/* Threads for host I/O, and the means to wake them and the CPU's thread. */
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

#define WAIT_FOREVER UINT64_MAX

struct cpu;

/* Any thread rings it; one thread waits for it, and afterwards looks at what has changed. */
struct doorbell {
    bool is_open;
    int fd; /* readable once rung, for a thread that polls other files as well */
    atomic_bool rung;
    /*
     * Set while the thread is in an overrun, which a ring then ends. It sets this first and looks
     * for news afterwards, so that it either sees the news or gets the kick.
     */
    _Atomic(struct cpu *) overrunning;
};

struct error *doorbell_open(struct doorbell *bell) MUST_CHECK;
void doorbell_close(struct doorbell *bell);

/* Costs no system call if the bell has been rung since the last wait. */
void doorbell_ring(struct doorbell *bell);

/* Ends an overrun, and no wait. */
void doorbell_kick(struct doorbell *bell);

/* Returns when rung, after `timeout` nanoseconds, or for no reason. */
void doorbell_wait(struct doorbell *bell, uint64_t timeout);

/* For a thread that has found `fd` readable. */
void doorbell_reset(struct doorbell *bell);

/* A zeroed struct has not started, and may be stopped. */
struct worker {
    struct doorbell bell;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

struct error *worker_start(struct worker *worker, void *(*run)(void *), void *context) MUST_CHECK;

/* Sets `stopping`, rings the bell, and waits for the thread. The bell is closed afterwards. */
void worker_stop(struct worker *worker);

/* The same for a thread that may be stuck in a system call, which fails with EINTR. */
void worker_interrupt(struct worker *worker);
