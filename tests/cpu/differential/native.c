#include "native.h"

#include "base/alloc.h"
#include "machine/cpu/fpu/x87.h"

#include <asm/hwcap2.h>
#include <assert.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_STACK_SIZE (256 * KIB)
#define WINDOW_START (ARENA_CODE - MIB)
#define WINDOW_SIZE (4 * MIB)
#define LARGEST_ACCESS KIB
#define HALF_VECTOR 16

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};

struct xsave_image {
    _Alignas(64) struct _libc_fpstate legacy;
    uint64_t in_use;
    uint64_t header[7];
    uint8_t ymm_high[VECTOR_REGISTER_COUNT][HALF_VECTOR];
};

/* What native_enter() pops, ending with the frame of iretq. */
struct entry_frame {
    uint64_t fs_base;
    uint64_t gs_base;
    uint64_t gpr[GPR_COUNT];
    uint64_t rip;
    uint64_t cs;
    uint64_t rflags;
    uint64_t rsp;
    uint64_t ss;
};

/* Also the alternate signal stack, which is how the handler finds it. */
struct native {
    uint64_t host_fs_base;
    void *host_stack;
    uint8_t *code;
    uint8_t *data;
    struct outcome *outcome; /* NULL unless a program is running */
    stack_t old_stack;
    struct sigaction old_actions[ARRAY_SIZE(fault_signals)];
    uint8_t stack[SIGNAL_STACK_SIZE];
};

void native_enter(const struct entry_frame *frame, const struct xsave_image *image,
                  void **host_stack);
void native_signal_entry(int number, siginfo_t *info, void *context);
void native_on_signal(int number, siginfo_t *info, ucontext_t *context, gva_t fs_base,
                      gva_t gs_base);

static void pack_fpu(struct xsave_image *image, const struct fpu *fpu)
{
    *image = (struct xsave_image){
        .legacy = {.cwd = fpu->x87.control,
                   .swd = fpu->x87.status,
                   .ftw = x87_abridged_tags(&fpu->x87),
                   .rip = fpu->x87_last_rip,
                   .mxcsr = fpu->mxcsr},
        .in_use = XCR0_X87 | XCR0_SSE | XCR0_AVX,
    };
    for (size_t i = 0; i < X87_REGISTER_COUNT; i++) {
        memcpy(&image->legacy._st[i], fpu->x87.stack[i], X87_REGISTER_SIZE);
    }
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        memcpy(&image->legacy._xmm[i], fpu->ymm[i].u8, HALF_VECTOR);
        memcpy(image->ymm_high[i], fpu->ymm[i].u8 + HALF_VECTOR, HALF_VECTOR);
    }
}

static void unpack_fpu(struct fpu *fpu, const struct xsave_image *image)
{
    *fpu = (struct fpu){
        .mxcsr = image->legacy.mxcsr,
        .x87 = {.control = image->legacy.cwd,
                .status = image->legacy.swd,
                .tags = x87_expand_tags(image->legacy.ftw)},
        .x87_last_rip = image->legacy.rip,
    };
    for (size_t i = 0; i < X87_REGISTER_COUNT; i++) {
        memcpy(fpu->x87.stack[i], &image->legacy._st[i], X87_REGISTER_SIZE);
    }
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        memcpy(fpu->ymm[i].u8, &image->legacy._xmm[i], HALF_VECTOR);
        if (image->in_use & XCR0_AVX) {
            memcpy(fpu->ymm[i].u8 + HALF_VECTOR, image->ymm_high[i], HALF_VECTOR);
        }
    }
}

static void release_signals(const struct native *native)
{
    for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++) {
        sigaction(fault_signals[i], &native->old_actions[i], NULL);
    }
}

void native_on_signal(int number, siginfo_t *info, ucontext_t *context, gva_t fs_base,
                      gva_t gs_base)
{
    static const int slots[GPR_COUNT] = {
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    };
    (void)info;
    struct native *native = context->uc_stack.ss_sp;
    struct outcome *outcome = native->outcome;
    if (!outcome) {
        /* A crash of the code under test belongs to the test framework. */
        release_signals(native);
        raise(number);
        abort();
    }
    const greg_t *registers = context->uc_mcontext.gregs;
    for (size_t i = 0; i < GPR_COUNT; i++) {
        outcome->state.gpr[i] = registers[slots[i]];
    }
    outcome->state.rip = registers[REG_RIP];
    outcome->state.rflags = registers[REG_EFL] & ~FLAG_RF;
    outcome->state.fs_base = fs_base;
    outcome->state.gs_base = gs_base;
    unpack_fpu(&outcome->state.fpu, (const struct xsave_image *)context->uc_mcontext.fpregs);
    outcome->vector = registers[REG_TRAPNO];
    outcome->error_code = registers[REG_ERR];
    outcome->fault_address = outcome->vector == VECTOR_PF ? registers[REG_CR2] : 0;
}

static void *map(gva_t address, size_t size, int protection, int flags, int file, off_t offset)
{
    void *mapping = mmap((void *)address, size, protection, flags, file, offset);
    assert(mapping != MAP_FAILED);
    return mapping;
}

static void map_arena(int file, gva_t alias)
{
    const int fixed = MAP_SHARED | MAP_FIXED;
    map(alias + WINDOW_START, WINDOW_SIZE, PROT_NONE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    map(alias + ARENA_CODE, ARENA_CODE_SIZE, PROT_READ | PROT_EXEC, fixed, file, 0);
    map(alias + ARENA_DATA, ARENA_DATA_SIZE, PROT_READ, fixed, file, ARENA_CODE_SIZE);
    map(alias + ARENA_DATA, ARENA_WRITABLE_SIZE, PROT_READ | PROT_WRITE, fixed, file,
        ARENA_CODE_SIZE);
}

struct native *native_create(void)
{
    struct native *native = alloc_zeroed(sizeof(*native));
    __asm__("rdfsbase %0" : "=r"(native->host_fs_base));

    const size_t size = ARENA_CODE_SIZE + ARENA_DATA_SIZE;
    int file = memfd_create("arena", MFD_CLOEXEC);
    int status = ftruncate(file, size);
    assert(status == 0);
    native->code = map(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    native->data = native->code + ARENA_CODE_SIZE;
    memset(native->code, OPCODE_INT3, ARENA_CODE_SIZE);
    map_arena(file, 0);
    map_arena(file, ARENA_HIGH);
    close(file);

    sigaltstack(&(stack_t){.ss_sp = native, .ss_size = sizeof(*native)}, &native->old_stack);
    struct sigaction action = {.sa_sigaction = native_signal_entry,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++) {
        sigaction(fault_signals[i], &action, &native->old_actions[i]);
    }
    return native;
}

void native_destroy(struct native *native)
{
    release_signals(native);
    sigaltstack(&native->old_stack, NULL);
    munmap((void *)WINDOW_START, WINDOW_SIZE);
    munmap((void *)(ARENA_HIGH + WINDOW_START), WINDOW_SIZE);
    munmap(native->code, ARENA_CODE_SIZE + ARENA_DATA_SIZE);
    free(native);
}

static void run_until_signal(struct native *native, struct outcome *outcome)
{
    const struct snapshot *state = &outcome->state;
    struct xsave_image image;
    pack_fpu(&image, &state->fpu);
    struct entry_frame frame = {
        .fs_base = state->fs_base,
        .gs_base = state->gs_base,
        .rip = state->rip,
        .cs = state->in_64bit_mode ? USER_CODE_64 : USER_CODE_32,
        .rflags = state->rflags,
        .rsp = state->gpr[RSP],
        .ss = USER_DATA,
    };
    memcpy(frame.gpr, state->gpr, sizeof(frame.gpr));
    native->outcome = outcome;
    native_enter(&frame, &image, &native->host_stack);
    native->outcome = NULL;
}

void native_run(struct native *native, const uint8_t *code, size_t size, struct outcome *outcome)
{
    uint64_t offset = arena_offset(outcome->state.rip, ARENA_CODE);
    assert(offset < ARENA_CODE_SIZE);
    size = min_u64(size, ARENA_CODE_SIZE - offset);
    memcpy(native->code + offset, code, size);
    memcpy(native->data, outcome->state.data, ARENA_DATA_SIZE);
    run_until_signal(native, outcome);
    memcpy(outcome->state.data, native->data, ARENA_WRITABLE_SIZE);
    memset(native->code + offset, OPCODE_INT3, size);
}

static bool is_mapped(gva_t address)
{
    unsigned char resident;
    return mincore((void *)page_start(address), 1, &resident) == 0;
}

bool native_is_exposed(gva_t address)
{
    if (arena_offset(address, WINDOW_START + LARGEST_ACCESS) < WINDOW_SIZE - 2 * LARGEST_ACCESS) {
        return false;
    }
    return is_mapped(address - LARGEST_ACCESS) || is_mapped(address + LARGEST_ACCESS);
}

/* In a child, as a kernel without a 32-bit code segment may answer with any signal. */
static bool runs_32bit_code(void)
{
    pid_t child = fork();
    if (child == 0) {
        struct outcome outcome = {.state = {.rip = ARENA_CODE, .fpu.mxcsr = MXCSR_DEFAULT}};
        const uint8_t inc_eax = 0x40; /* a mere prefix in 64-bit mode */
        native_run(native_create(), &inc_eax, 1, &outcome);
        _exit(outcome.vector == VECTOR_BP && outcome.state.gpr[RAX] == 1 ? 0 : 1);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

const char *native_obstacle(bool in_64bit_mode)
{
    if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE)) {
        return "the host's kernel does not let programs use wrfsbase";
    }
    return in_64bit_mode || runs_32bit_code() ? NULL : "the host does not run 32-bit code";
}
