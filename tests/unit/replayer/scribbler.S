/* A kernel whose one process calls into some pages, and writes to them, as its dice say. */
#include "bare_pc.inc"
#include "scribbler.h"

#define MSR_EFER 0xc0000080
#define EFER_SYSCALL 1
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_CSTAR 0xc0000083
#define SYSRET_BASE (USER_DS - 8)
#define NOP 0x90
#define RET 0xc3
#define MOVE_TO_EAX 0xb8
#define QUIT 8

/* The dice are in r12d, the rounds that are done in r13d, the page in rbx and the deed in edi. */
    .text
    .globl _start
_start:
    start_kernel
    mov ecx, MSR_EFER
    rdmsr
    or eax, EFER_SYSCALL
    wrmsr
    mov ecx, MSR_STAR
    mov edx, SYSRET_BASE << 16 | KERNEL_CS
    wrmsr
    write_msr MSR_LSTAR, "offset on_system_call"

    mov edi, ARENA
    mov ecx, (ARENA_PAGES + 1) * PAGE
    mov al, RET
    rep stosb
    mov ebx, ARENA
1:  mov byte ptr [rbx + LEAD_IN_OFFSET], NOP
    mov byte ptr [rbx + ACROSS_OFFSET], MOVE_TO_EAX
    add ebx, PAGE
    cmp ebx, ARENA + ARENA_PAGES * PAGE
    jb 1b
    xor r12d, r12d
    xor r13d, r13d
    enter_user round, "offset stack_top"

.macro call_if deed, offset
    cmp edi, \deed
    jne 1f
    lea eax, [rbx + \offset]
    call rax
1:
.endm

/* Every other page keeps its content, so that no checkpoint shows the store. */
.macro scribble
    mov eax, [rbx + DATA_OFFSET]
    test ebx, PAGE
    cmovz eax, r12d
    mov [rbx + DATA_OFFSET], eax
.endm

round:
    imul r12d, r12d, DICE_MULTIPLIER
    add r12d, DICE_INCREMENT
    mov ebx, r12d
    shr ebx, PAGE_DICE_SHIFT
    and ebx, ARENA_PAGES - 1
    imul ebx, ebx, PAGE
    add ebx, ARENA
    mov edi, r12d
    shr edi, DEED_DICE_SHIFT
    call_if CALL_START, START_OFFSET
    call_if CALL_NEAR_END, NEAR_END_OFFSET
    call_if CALL_ACROSS, ACROSS_OFFSET
    call_if CALL_LEAD_IN, LEAD_IN_OFFSET
    cmp edi, WRITE
    jb 2f
    ja 1f
    scribble
    jmp 2f
1:  syscall
2:  inc r13d
    cmp r13d, SCRIBBLER_ROUNDS
    jb round
    mov edi, QUIT
    syscall

on_system_call:
    mov rsi, rcx
    cmp edi, HAVE_KERNEL_WRITE
    jne 1f
    scribble
    write_port SERIAL_DATA, '.'
1:  cmp edi, MOVE_ENTRY
    jne 1f
    cmp r13d, LAST_ENTRY_ROUND
    ja 1f
    write_msr MSR_CSTAR, ebx
1:  cmp edi, QUIT
    je 1f
    mov rcx, rsi
    sysretq
1:  mov edx, POWER_PORT
    mov ax, POWER_OFF
    out dx, ax

    .data
    upper_tables
middle_table:
    .quad LARGE + OPEN, LARGE_PAGE + LARGE + OPEN
    kernel_data

    .section .note.GNU-stack, "", @progbits
