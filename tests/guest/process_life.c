/*
 * Uses what differs most between 32-bit and 64-bit programs: system calls, the vDSO, thread-local
 * storage, signal frames and floating point. The host prints the same, so it is the judge.
 */
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHILD_STATUS 42
#define ROUNDS 100000

static __thread int thread_value = 1;
static sigjmp_buf recovery;

static void *change_thread_value(void *result)
{
    thread_value += 10;
    *(int *)result = thread_value;
    return NULL;
}

static void show_threads(void)
{
    pthread_t thread;
    int theirs = 0;
    pthread_create(&thread, NULL, change_thread_value, &theirs);
    pthread_join(thread, NULL);
    printf("thread-local: %d here, %d there\n", thread_value, theirs);
}

static void recover(int signal_number, siginfo_t *info, void *context)
{
    (void)context;
    printf("signal %d, code %d, address %p\n", signal_number, info->si_code, info->si_addr);
    siglongjmp(recovery, 1);
}

static void show_fault(void)
{
    struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (sigsetjmp(recovery, 1) == 0) {
        __asm__ volatile("movb $0, 0x123" ::: "memory");
    }
}

static void show_child(void)
{
    if (fork() == 0) {
        _exit(CHILD_STATUS);
    }
    int status = 0;
    wait(&status);
    printf("child's status: %d\n", WEXITSTATUS(status));
}

static void show_clock(void)
{
    struct timespec before;
    struct timespec after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    usleep(1000);
    clock_gettime(CLOCK_MONOTONIC, &after);
    printf("time passes: %d\n", after.tv_sec > before.tv_sec || after.tv_nsec > before.tv_nsec);
}

static void show_arithmetic(void)
{
    uint64_t state = 1;
    long double sum = 0;
    for (uint64_t i = 1; i <= ROUNDS; i++) {
        state = state * UINT64_C(6364136223846793005) + state / i;
        sum += sqrtl((long double)(state % i));
    }
    printf("arithmetic: %" PRIx64 " %La\n", state, sum);
}

int main(void)
{
    printf("pointer: %zu bits\n", sizeof(void *) * 8);
    show_threads();
    show_fault();
    show_child();
    show_clock();
    show_arithmetic();
    return EXIT_SUCCESS;
}
