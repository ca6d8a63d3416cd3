/*
 * A timer's signal samples an endless loop. The loop has no conditional branch and changes no
 * register, so only a count of its jumps can say where a signal arrived.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#define SAMPLES 50
#define INTERVAL_MICROSECONDS 3000

/* A signal handler has no other way to reach them. */
static volatile uint64_t laps;
static volatile sig_atomic_t samples;

static void sample(int signal_number)
{
    (void)signal_number;
    /* The loop holds none of the C library's locks. */
    dprintf(STDOUT_FILENO, "%lu\n", laps);
    if (++samples == SAMPLES) {
        _exit(0);
    }
}

int main(void)
{
    struct sigaction action = {.sa_handler = sample};
    struct timeval interval = {.tv_usec = INTERVAL_MICROSECONDS};
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL);
    __asm__ volatile("1: incq %0; jmp 1b" : "+m"(laps));
}
