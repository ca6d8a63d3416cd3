/* Two processes add to one counter without a lock, until each has been preempted a few times. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TURNS 40

struct shared {
    volatile uint64_t counter;
    volatile uint64_t increments[2];
    volatile unsigned turns;
    volatile int last_runner;
};

static void race(struct shared *shared, int self)
{
    while (shared->turns < TURNS) {
        uint64_t seen = shared->counter;
        /* Inputs arrive at branches, so there must be one between the load and the store. */
        if (shared->last_runner != self) {
            shared->last_runner = self;
            shared->turns++;
        }
        shared->counter = seen + 1;
        shared->increments[self]++;
    }
}

int main(void)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (shared == MAP_FAILED || child < 0) {
        return EXIT_FAILURE;
    }
    race(shared, child == 0);
    if (child != 0) {
        wait(NULL);
        printf("%lu %lu %lu\n", shared->counter, shared->increments[0], shared->increments[1]);
    }
    return EXIT_SUCCESS;
}
