/*
 * Does what is hard for the kvm engine, between and inside loops that keep the process there.
 * Each line of output is the same on any correct machine.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 64
#define WORDS (PAGES * PAGE / sizeof(uint64_t))
#define ROUNDS 12
#define LAPS 400000 /* a millisecond or two */
#define TICKS 20
#define TICK_MICROSECONDS 1000
#define ROOT_SLOT_SHIFT 39
#define UPPER_HALF UINT64_C(0xffff800000000000)
#define ANY_ACCESS (PROT_READ | PROT_WRITE | PROT_EXEC)

typedef uint32_t step_fn(uint32_t value);

struct __attribute__((packed)) step_code {
    uint8_t lea_eax_rdi[2];
    uint32_t addend;
    uint8_t ret;
};

/* Signal handlers and the debugger have no other way to reach them. */
static uint64_t *words;
static volatile uint64_t rounds_done;
static volatile uint64_t fault_digest;
static volatile sig_atomic_t ticks;
static sigjmp_buf recovery;

static void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
    return (digest ^ value ^ digest >> 29) * UINT64_C(0x9e3779b97f4a7c15);
}

static void *map(size_t size, int rights, int fd)
{
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *pages = mmap(NULL, size, rights, flags, fd, 0);
    require(pages != MAP_FAILED, "mmap");
    return pages;
}

static __attribute__((noipa)) void round_ends(uint64_t round)
{
    rounds_done = round;
}

/* Reads and writes every page of `words`, and makes no system call. */
static __attribute__((noipa)) uint64_t churn(uint64_t digest)
{
    for (int lap = 0; lap < LAPS; lap++) {
        uint64_t *word = &words[(digest >> 32) % WORDS];
        digest = mix(digest, *word + lap);
        *word = digest;
    }
    round_ends(rounds_done + 1);
    return digest;
}

static struct step_code step_adding(uint32_t addend)
{
    return (struct step_code){{0x8d, 0x87}, addend, 0xc3};
}

/* Calls `step`, and now and then changes it through `code`, unless that is NULL. */
static uint64_t call_often(uint64_t digest, step_fn *step, volatile struct step_code *code)
{
    for (int lap = 1; lap <= LAPS / 2; lap++) {
        digest = mix(digest, step(lap));
        if (code && lap % (LAPS / 5) == 0) {
            code->addend = (uint32_t)digest;
        }
    }
    return digest;
}

/* By its own address, through another mapping, behind mprotect, and by the kernel's hand. */
static uint64_t modify_code(uint64_t digest)
{
    int fd = memfd_create("code", 0);
    require(fd >= 0 && ftruncate(fd, PAGE) == 0, "memfd");
    struct step_code *own = map(PAGE, ANY_ACCESS, -1);
    struct step_code *alias = map(PAGE, PROT_READ | PROT_WRITE, fd);
    step_fn *shared = map(PAGE, PROT_READ | PROT_EXEC, fd);
    for (uint32_t round = 0; round < ROUNDS / 2; round++) {
        require(mprotect(own, PAGE, PROT_READ | PROT_WRITE) == 0, "mprotect");
        *own = *alias = step_adding(round);
        require(mprotect(own, PAGE, ANY_ACCESS) == 0, "mprotect");
        digest = call_often(digest, (step_fn *)own, own);
        digest = call_often(digest, shared, alias);
        struct step_code code = step_adding((uint32_t)digest);
        require(pwrite(fd, &code, sizeof(code), 0) == sizeof(code), "pwrite");
        digest = call_often(digest, shared, NULL);
    }
    return digest;
}

/* Opens a page of `words` and goes on, or else gives up the instruction. */
static void on_fault(int number, siginfo_t *info, void *context)
{
    const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    fault_digest = mix(fault_digest, number << 16 | info->si_code << 8 | registers[REG_TRAPNO]);
    uintptr_t offset = (uintptr_t)info->si_addr - (uintptr_t)words;
    if (number != SIGSEGV || offset >= PAGES * PAGE) {
        fault_digest = mix(fault_digest, number == SIGSEGV ? (uintptr_t)info->si_addr : 0);
        siglongjmp(recovery, 1);
    }
    fault_digest = mix(fault_digest, offset);
    mprotect((char *)words + offset / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE);
}

static void misbehave(int round)
{
    switch (round % 4) {
    case 0:
        __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx");
        break;
    case 1:
        __asm__ volatile("ud2");
        break;
    case 2:
        __asm__ volatile("movaps (%0), %%xmm0" ::"r"(words + 1) : "xmm0");
        break;
    default:
        __asm__ volatile("jmp *%0" ::"r"(UINT64_C(1) << 55));
    }
}

static uint64_t take_faults(uint64_t seed)
{
    volatile uint64_t digest = seed;
    for (volatile int round = 0; round < ROUNDS; round++) {
        int rights = round % 2 ? PROT_READ : PROT_NONE;
        require(mprotect((char *)words + round * PAGE, 2 * PAGE, rights) == 0, "mprotect");
        if (!sigsetjmp(recovery, 1)) {
            digest = churn(churn(digest));
            misbehave(round);
            abort();
        }
    }
    return mix(digest, fault_digest);
}

static void on_tick(int number)
{
    (void)number;
    ticks++;
    __asm__ volatile("vpcmpeqb %%ymm0, %%ymm0, %%ymm0; vpcmpeqb %%ymm1, %%ymm1, %%ymm1" ::
                         : "xmm0", "xmm1");
}

/* The carry flag and both halves of a vector count the laps, wherever a signal comes. */
static uint64_t take_signals(uint64_t digest)
{
    struct timeval interval = {.tv_usec = TICK_MICROSECONDS};
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL);
    uint64_t wrong = 0;
    while (ticks < TICKS) {
        uint64_t laps = LAPS;
        uint64_t carries = 0;
        uint64_t lanes[4];
        __asm__ volatile("vpxor %%ymm0, %%ymm0, %%ymm0; vpcmpeqb %%ymm1, %%ymm1, %%ymm1; stc\n"
                         "1: adc $0, %1; vpsubq %%ymm1, %%ymm0, %%ymm0; stc; dec %0; jnz 1b\n"
                         "vmovdqu %%ymm0, %2; vzeroupper"
                         : "+r"(laps), "+r"(carries), "=m"(lanes)::"xmm0", "xmm1");
        wrong += carries != LAPS || lanes[0] != LAPS || lanes[3] != LAPS;
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return mix(digest, wrong);
}

/* Where there is no swap, the pages stay. */
static uint64_t be_swapped(uint64_t digest)
{
    struct step_code *code = map(PAGE, ANY_ACCESS, -1);
    *code = step_adding(1);
    for (int round = 0; round < ROUNDS / 2; round++) {
        digest = call_often(churn(churn(digest)), (step_fn *)code, NULL);
        madvise(words, PAGES * PAGE, MADV_PAGEOUT);
        madvise(code, PAGE, MADV_PAGEOUT);
    }
    return churn(digest);
}

/* Both go on writing to pages that were writable a moment ago. */
static uint64_t fork_often(uint64_t digest)
{
    uint64_t *result = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(result != MAP_FAILED, "mmap");
    for (int round = 0; round < ROUNDS / 2; round++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        digest = churn(churn(digest + !child));
        if (!child) {
            *result = digest;
            _exit(EXIT_SUCCESS);
        }
        int status;
        require(waitpid(child, &status, 0) == child && status == 0, "the child");
        digest = churn(mix(digest, *result));
    }
    return digest;
}

/* The engine keeps its own code up there. Each root slot gets a load, a store and a jump. */
static uint64_t probe_upper_half(uint64_t seed)
{
    volatile uint64_t digest = churn(churn(seed));
    for (volatile uint64_t probe = 0; probe < 3 * 256; probe++) {
        volatile uint64_t *address = (void *)(UPPER_HALF + (probe / 3 << ROOT_SLOT_SHIFT));
        if (sigsetjmp(recovery, 1)) {
            continue;
        }
        if (probe % 3 == 0) {
            digest = mix(digest, *address);
        } else if (probe % 3 == 1) {
            *address = 0;
        } else {
            ((step_fn *)address)(0);
        }
        abort();
    }
    return churn(mix(digest, fault_digest));
}

int main(void)
{
    static const struct {
        const char *name;
        uint64_t (*run)(uint64_t digest);
    } parts[] = {
        {"code", modify_code}, {"faults", take_faults}, {"signals", take_signals},
        {"swap", be_swapped},  {"fork", fork_often},    {"upper half", probe_upper_half},
    };
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGFPE, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    words = map(PAGES * PAGE, PROT_READ | PROT_WRITE, -1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++) {
        printf("%s: %016lx\n", parts[i].name, parts[i].run(churn(i + 1)));
    }
    return EXIT_SUCCESS;
}
