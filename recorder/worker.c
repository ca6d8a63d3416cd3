#include "recorder/worker.h"

#include "base/clock.h"
#include "machine/cpu/cpu.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Ignored by default, so a stray one from outside does no harm. */
#define INTERRUPT_SIGNAL SIGURG
#define INTERRUPT_INTERVAL (NS_PER_SECOND / 100)

struct error *doorbell_open(struct doorbell *bell)
{
    bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bell->is_open = bell->fd >= 0;
    return bell->is_open ? NULL : error_from_errno(errno, "cannot create an eventfd");
}

void doorbell_close(struct doorbell *bell)
{
    if (bell->is_open) {
        bell->is_open = false;
        close(bell->fd);
    }
}

void doorbell_kick(struct doorbell *bell)
{
    struct cpu *cpu = atomic_load(&bell->overrunning);
    if (cpu) {
        cpu_kick(cpu);
    }
}

void doorbell_ring(struct doorbell *bell)
{
    doorbell_kick(bell);
    if (!atomic_exchange(&bell->rung, true) && bell->is_open) {
        eventfd_write(bell->fd, 1);
    }
}

void doorbell_wait(struct doorbell *bell, uint64_t timeout)
{
    struct pollfd entry = {.fd = bell->fd, .events = POLLIN};
    struct timespec limit = clock_timespec(timeout);
    if (ppoll(&entry, 1, timeout == WAIT_FOREVER ? NULL : &limit, NULL) > 0) {
        doorbell_reset(bell);
    }
}

void doorbell_reset(struct doorbell *bell)
{
    eventfd_t count;
    eventfd_read(bell->fd, &count);
    atomic_store(&bell->rung, false);
}

static void do_nothing(int number)
{
    (void)number;
}

struct error *worker_start(struct worker *worker, void *(*run)(void *), void *context)
{
    struct error *error = doorbell_open(&worker->bell);
    if (error) {
        return error;
    }
    atomic_store(&worker->bell.rung, false);
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    int failure = pthread_create(&worker->thread, NULL, run, context);
    worker->running = !failure;
    return failure ? error_from_errno(failure, "cannot start a thread") : NULL;
}

void worker_stop(struct worker *worker)
{
    if (worker->running) {
        atomic_store(&worker->stopping, true);
        doorbell_ring(&worker->bell);
        pthread_join(worker->thread, NULL);
        worker->running = false;
    }
    doorbell_close(&worker->bell);
}

void worker_interrupt(struct worker *worker)
{
    atomic_store(&worker->stopping, true);
    doorbell_ring(&worker->bell);
    /* A signal that comes just before the system call is lost, so it is repeated. */
    while (worker->running) {
        pthread_kill(worker->thread, INTERRUPT_SIGNAL);
        struct timespec limit = clock_timespec(clock_read(CLOCK_REALTIME) + INTERRUPT_INTERVAL);
        worker->running = pthread_timedjoin_np(worker->thread, NULL, &limit) != 0;
    }
    doorbell_close(&worker->bell);
}
