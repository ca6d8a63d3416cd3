/* What the tests run in ring 3. r15 holds the address that yields. */
    .intel_syntax noprefix
    .section .rodata

.macro program name
    .globl program_\name
program_\name:
.endm

program first
program yield
    jmp r15

/* Changes every register in a way that the test can predict, and leaves the flags alone. */
program change_all
    .irp reg, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14
    not \reg
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    paddq mm\n, mm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vpaddq ymm\n, ymm\n, ymm\n
    .endr
    jmp r15

program load
    mov rax, [rdi]
    jmp r15

program store
    mov [rdi], rax
    jmp r15

program add
    add [rdi], rax
    jmp r15

program store_vector
    vmovdqu [rdi], ymm0
    jmp r15

program load_segments
    mov rax, fs:[rdi]
    mov rdx, gs:[rdi]
    jmp r15

program push
    push rax
    jmp r15

program jump
    jmp rdi

program divide
    div rcx
    jmp r15

program divide_floats
    divps xmm0, xmm1
    jmp r15

program undefined
    ud2

program halt
    hlt

/* Says at [rsi] that it runs, then waits for [rdi] to be set. */
program wait
    mov qword ptr [rsi], 1
1:  cmp qword ptr [rdi], 0
    je 1b
    jmp r15

/* Adds up rcx words from rdi on, rsi bytes apart. */
program sum
    xor eax, eax
1:  add rax, [rdi]
    add rdi, rsi
    dec rcx
    jnz 1b
    jmp r15

program last
    .section .note.GNU-stack, "", @progbits
