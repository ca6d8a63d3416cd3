#include "recorder/alarm.h"

#include "base/alloc.h"
#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Zero would disarm the timer. */
#define LONG_AGO 1

struct alarm {
    struct doorbell *cpu;
    struct worker worker;
    int timer_fd; /* setting it does not wake the thread, as a message would */
    uint64_t time;
};

static void *run_worker(void *context)
{
    struct alarm *alarm = context;
    while (!alarm->worker.stopping) {
        uint64_t expirations;
        if (read(alarm->timer_fd, &expirations, sizeof(expirations)) > 0) {
            doorbell_kick(alarm->cpu);
        }
    }
    return NULL;
}

struct error *alarm_start(struct doorbell *cpu, struct alarm **alarm)
{
    int timer_fd = timerfd_create(HOST_CLOCK, TFD_CLOEXEC);
    if (timer_fd < 0) {
        return error_from_errno(errno, "cannot create a timerfd");
    }
    struct alarm *started = alloc_zeroed(sizeof(*started));
    started->cpu = cpu;
    started->timer_fd = timer_fd;
    struct error *error = worker_start(&started->worker, run_worker, started);
    if (error) {
        alarm_destroy(started);
        return error;
    }
    *alarm = started;
    return NULL;
}

void alarm_destroy(struct alarm *alarm)
{
    if (!alarm) {
        return;
    }
    atomic_store(&alarm->worker.stopping, true);
    alarm_set(alarm, LONG_AGO);
    worker_stop(&alarm->worker);
    close(alarm->timer_fd);
    free(alarm);
}

void alarm_set(struct alarm *alarm, uint64_t time)
{
    if (time != alarm->time) {
        alarm->time = time;
        struct itimerspec setting = {.it_value = clock_timespec(time)};
        timerfd_settime(alarm->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
    }
}
