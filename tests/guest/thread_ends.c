/*
 * Threads that begin, end and sleep at known instructions, for a debugger to step across.
 * With an argument, it then runs that program.
 */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Without a size, gdb would name the place after the function around it. */
#define SYMBOL(name) ".globl " name "; .size " name ", 1; " name ": "
#define LABEL(name) __asm__ volatile(SYMBOL(name) "nop" ::: "memory")
#define LABELLED_CALL(name, number)                           \
    __asm__ volatile("mov %0, %%eax; " SYMBOL(name) "syscall" \
                     :                                        \
                     : "i"(number)                            \
                     : "rax", "rcx", "r11", "memory")

#define TURNS 3

static volatile int is_sleepy;

static void *quit(void *unused)
{
    LABEL("thread_runs");
    LABELLED_CALL("exit_call", SYS_exit);
    return unused;
}

static void *take_turns(void *unused)
{
    for (int i = 0; i < TURNS; i++) {
        LABELLED_CALL("yield_call", SYS_sched_yield);
        LABEL("yielded");
    }
    return unused;
}

static void *sleep_for_ever(void *unused)
{
    is_sleepy = 1;
    LABELLED_CALL("pause_call", SYS_pause);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_create(&thread, NULL, quit, NULL);
    pthread_join(thread, NULL);
    LABEL("joined");

    pthread_t rival;
    pthread_create(&thread, NULL, take_turns, NULL);
    pthread_create(&rival, NULL, take_turns, NULL);
    pthread_join(thread, NULL);
    pthread_join(rival, NULL);

    pthread_create(&thread, NULL, sleep_for_ever, NULL);
    do {
        usleep(10000);
    } while (!is_sleepy);
    usleep(10000);
    LABEL("last_words");
    if (argc > 1) {
        execv(argv[1], argv + 1);
    }
    return 0;
}
