/* Does, at labels that a debugger can name, what takes a process into the kernel and back. */
#include <err.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define TURNS 3
#define SPINS 30000000L

volatile long turns;
volatile long inbox;
char source[2 * PAGE] __attribute__((aligned(PAGE))) = {1};
char *fresh;

#define LABEL(name) ".globl " #name "; .size " #name ", 1; " #name ": "

/* Every page that it writes faults first. */
__attribute__((noipa)) static void touch_fresh_pages(void)
{
    __asm__ volatile(LABEL(store) "movq $1, (%0)" : : "r"(fresh + 2 * PAGE) : "memory");
    char *to = fresh;
    const char *from = source;
    long size = sizeof(source);
    __asm__ volatile(LABEL(copy) "rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

__attribute__((noipa)) static void receive(int pipe)
{
    long result = SYS_read;
    __asm__ volatile(LABEL(read_call) "syscall; " LABEL(read_done)
                     : "+a"(result)
                     : "D"((long)pipe), "S"(&inbox), "d"(sizeof(inbox))
                     : "rcx", "r11", "memory");
}

/* Long enough for the timer to interrupt it many times. */
__attribute__((noipa)) static void spin(void)
{
    long left = SPINS;
    __asm__ volatile(LABEL(spinning) "dec %0; jnz spinning" : "+r"(left));
}

__attribute__((noipa)) static void *take_turns(void *unused)
{
    for (int i = 0; i < TURNS; i++) {
        __atomic_fetch_add(&turns, 1, __ATOMIC_RELAXED);
        long result = SYS_sched_yield;
        __asm__ volatile(LABEL(yield_call) "syscall" : "+a"(result) : : "rcx", "r11", "memory");
    }
    return unused;
}

int main(void)
{
    int ends[2];
    fresh = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED || pipe(ends) < 0) {
        err(1, "set-up");
    }
    /* The child runs the same code at the same addresses, while its parent waits to read. */
    if (fork() == 0) {
        touch_fresh_pages();
        take_turns(NULL);
        long message = inbox = 42;
        return write(ends[1], &message, sizeof(message)) < 0;
    }
    touch_fresh_pages();
    receive(ends[0]);
    wait(NULL);
    spin();
    pthread_t other;
    pthread_create(&other, NULL, take_turns, NULL);
    take_turns(NULL);
    return pthread_join(other, NULL);
}
