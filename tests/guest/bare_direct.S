/*
 * A kernel of its own, whose one process does what is hard for the direct engine, under a fast
 * timer. Each trial prints a line, which test_direct.py predicts. The last line is a hash of where
 * each interrupt landed and of all else that varies. LAPS sets the amount of work.
 */
#include "bare_pc.inc"

#define TICK_LENGTH 4000000
#define SPIN_TICK_LENGTH 30000000 /* not due at once, however far the clock lags: so a spin leaps */
#define SPINS 2
#define SPIN_TICKS 2
#define MULTIPLIER 0x01000193
#define APPROACH_LAPS 6
#define BRIEF_LAPS 12
#define TRANSLATED_LAPS 100000
#define COPY_SIZE 96
#define LONG_COPY_SIZE 400

#define HEAP (2 * LARGE_PAGE) /* each page appears when touched, and gets writable when written */
#define SPARE_HEAP (HEAP + LARGE_PAGE / 2)
#define HEAP_FRAMES (4 * LARGE_PAGE)
#define FIELD (3 * LARGE_PAGE) /* two large pages, which are too many for one event of a leap */
#define FIELD_FRAMES (6 * LARGE_PAGE)
#define FIELD_END (FIELD + 2 * LARGE_PAGE)
#define ACCESSED_AND_DIRTY 0x60
#define READ_ONLY 5
#define WRITABLE 2
#define FAULT_WROTE 2

#define MSR_EFER 0xc0000080
#define EFER_SYSCALL 1
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_SYSCALL_MASK 0xc0000084
#define SYSRET_BASE (USER_DS - 8)
#define FLAG_INTERRUPTS 0x200
#define ARITHMETIC_FLAGS 0x8d5

.macro stir value
    xor \value, [noise]
    imul \value, \value, MULTIPLIER
    rol \value, 23
    mov [noise], \value
.endm

/* The only system call prints a letter and a number, and starts the timer. A full stop ends all. */
.macro print letter, value
    mov rsi, \value
    mov edi, \letter
    syscall
.endm

/* Gives the engine some counts at which to start, so that it runs what follows. */
.macro approach
    mov ecx, APPROACH_LAPS
4:  dec ecx
    jnz 4b
.endm

.macro approach_spin end
    approach
    mov r15d, offset \end
    mov r14d, SPIN_TICKS
.endm

/* Has the engine learn a page. */
.macro touch address:vararg
    mov byte ptr \address, 0
    approach
.endm

    .text
    .globl _start
_start:
    start_kernel
    set_gate TIMER_VECTOR, on_timer
    set_gate PAGE_FAULT_VECTOR, on_page_fault
    mov ecx, MSR_EFER
    rdmsr
    or eax, EFER_SYSCALL
    wrmsr
    mov ecx, MSR_STAR
    mov edx, SYSRET_BASE << 16 | KERNEL_CS
    wrmsr
    write_msr MSR_LSTAR, "offset on_system_call"
    write_msr MSR_SYSCALL_MASK, FLAG_INTERRUPTS
    enter_user trials, "offset user_stack_top"

/* Ends a spin, by resuming at r15, after r14 ticks. */
on_timer:
    push rax
    push rcx
    push rdx
    lea rax, [rcx + r8]
    add rax, [rsp + 24]
    stir rax
    test r14, r14
    jz 1f
    dec r14
    jz 2f
    write_msr MSR_APIC_INITIAL_COUNT, SPIN_TICK_LENGTH
    jmp 3f
2:  mov [rsp + 24], r15
1:  write_msr MSR_APIC_INITIAL_COUNT, TICK_LENGTH
3:  write_msr MSR_APIC_EOI, 0
    pop rdx
    pop rcx
    pop rax
    iretq

on_page_fault:
    push rax
    push rdx
    inc qword ptr [faults]
    mov rax, cr2
    sub rax, HEAP
    and rax, -PAGE
    lea rdx, [rax + HEAP_FRAMES + READ_ONLY]
    test byte ptr [rsp + 16], FAULT_WROTE
    jz 1f
    or edx, WRITABLE
1:  shr eax, 12
    mov [heap_table + 8 * rax], rdx
    pop rdx
    pop rax
    add rsp, 8
    iretq

on_system_call:
    mov edx, SERIAL_DATA
    mov eax, edi
    out dx, al
    mov ebx, 16
1:  rol rsi, 4
    mov eax, esi
    and eax, 15
    mov al, [digits + rax]
    out dx, al
    dec ebx
    jnz 1b
    mov al, '\n'
    out dx, al
    cmp edi, '.'
    je 2f
    push rcx
    write_msr MSR_APIC_INITIAL_COUNT, TICK_LENGTH
    pop rcx
    sysretq
2:  mov edx, POWER_PORT
    mov ax, POWER_OFF
    out dx, ax

    .balign PAGE
trials:
    /* Before the timer starts, a replay has room for each engine. */
    call branch_about
    call translated_stretch
    call fault_in_strings
    print 'a', r8
    call branch_about
    print 'b', r8

    /* Loops with no conditional branch: in registers, and over two pages of memory. */
    mov ebp, SPINS
3:  approach_spin 2f
1:  inc r8
    jmp 1b
2:  approach_spin 2f
1:  inc qword ptr [FIELD_END - 8]
    inc qword ptr [user_stack_top]
    jmp 1b
2:  dec ebp
    jnz 3b
    mov rax, [user_stack_top]
    stir rax
    print 'j', r14

    /* Strings that fault half-way: storing, then copying, up and down, across fresh pages. */
    mov ebp, HEAP + PAGE - COPY_SIZE / 2
    xor r8d, r8d
    mov r9d, 3
1:  touch [rbp]
    mov edi, ebp
    mov eax, r9d
    mov ecx, COPY_SIZE / 8
    rep stosq
    touch [rbp + 2 * PAGE]
    mov esi, ebp
    lea edi, [rbp + 2 * PAGE]
    mov ecx, COPY_SIZE
    rep movsb

    /* Between those, some that take longer to step than a tick, and so are interrupted. */
    .rept 4
    touch [rbp]
    lea esi, [rbp - LONG_COPY_SIZE + 1]
    lea edi, [rbp - LONG_COPY_SIZE]
    mov ecx, LONG_COPY_SIZE
    rep movsb
    .endr

    touch [rbp + 4 * PAGE + COPY_SIZE - 8]
    lea esi, [rbp + 2 * PAGE + COPY_SIZE - 8]
    lea edi, [rbp + 4 * PAGE + COPY_SIZE - 8]
    mov ecx, COPY_SIZE / 8
    std
    rep movsq
    cld
    add r8, [rbp + 4 * PAGE]
    add r8, [rbp + 4 * PAGE + COPY_SIZE - 8]
    add ebp, 6 * PAGE
    dec r9d
    jnz 1b
    print 's', r8

    /* Each page faults when it is read, and again when it is written. */
    mov ecx, BRIEF_LAPS
1:  add ebp, PAGE
    mov rax, [rbp]
    lock add [rbp], rcx
    dec ecx
    jnz 1b
    print 'f', [faults]

    /* rdrand: in plain sight, inside another instruction, and across the end of a page. */
    mov ebp, BRIEF_LAPS
1:  call plain_rdrand
    stir rax
    call hidden_rdrand + 1
    stir rax
    call split_rdrand
    stir rax
    dec ebp
    jnz 1b
    print 'r', rbp

    /* What must trap, and flags that the manuals leave open. */
    mov ebp, BRIEF_LAPS
    fldz
1:  rdtsc
    imul eax, eax
    pushfq
    pop rax
    and eax, ARITHMETIC_FLAGS
    stir rax
    fld1
    faddp
    xor eax, eax
    cpuid
    dec ebp
    jnz 1b
    print 'c', rbx
    push 0
    fistp qword ptr [rsp]
    print 'x', [rsp]
    print '.', [noise]

/* Branches that go either way, with calls and jumps between them. */
branch_about:
    mov r8d, 1
    mov ecx, LAPS
1:  call scramble
    test r8d, 0x10000
    jz 2f
    inc r8d
    jmp 2f
2:  dec ecx
    jnz 1b
    ret

scramble:
    imul r8d, r8d, MULTIPLIER
    ret

/* For before the timer starts: later, a tick may end each such stay ahead of its fault. */
fault_in_strings:
    mov ebp, SPARE_HEAP + PAGE - COPY_SIZE / 2
    .rept 4
    touch [rbp]
    mov edi, ebp
    mov ecx, COPY_SIZE / 8
    rep stosq
    add ebp, 2 * PAGE
    .endr
    mov qword ptr [faults], 0
    ret

    .balign PAGE
plain_rdrand:
    rdrand eax
    ret

/* Its page has more offenders than there are tripwires. */
    .balign PAGE
translated_stretch:
    mov ecx, TRANSLATED_LAPS
1:  dec ecx
    jnz 1b
    ret
    .rept 5
    rdrand eax
    .endr

    .balign PAGE
hidden_rdrand:
    mov eax, 0xc3f0c70f /* rdrand eax; ret */
    ret

    .balign PAGE
    .skip PAGE - 2, 0x90
split_rdrand:
    rdrand eax
    ret

    .data
    upper_tables
middle_table:
    .quad 0, image_table + OPEN, heap_table + OPEN
    .quad FIELD_FRAMES + OPEN + LARGE + ACCESSED_AND_DIRTY
    .quad FIELD_FRAMES + LARGE_PAGE + OPEN + LARGE + ACCESSED_AND_DIRTY
    .balign PAGE
image_table:
    .set .Lframe, LARGE_PAGE
    .rept 64
    .quad .Lframe + OPEN
    .set .Lframe, .Lframe + PAGE
    .endr
    .balign PAGE
heap_table:
    .skip PAGE
    kernel_data
digits:
    .ascii "0123456789abcdef"
    .balign PAGE
noise:
    .quad 0
faults:
    .quad 0
    .balign PAGE
    .skip PAGE
user_stack_top:
    .quad 0

    .section .note.GNU-stack, "", @progbits
