/* The two moments at which the host's registers belong neither to C nor to the test program. */
    .intel_syntax noprefix
    .text

/* native_enter(frame, xsave_image): see `struct entry_frame`. */
    .globl native_enter
native_enter:
    mov eax, 7 /* x87, SSE and AVX */
    xor edx, edx
    xrstor64 [rsi]
    mov rsp, rdi
    mov eax, ss
    .irp segment, ds, es, fs, gs
    mov \segment, eax
    .endr
    pop rax
    wrfsbase rax
    pop rax
    wrgsbase rax
    .irp reg, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    pop \reg
    .endr
    iretq

/* A signal handler. The alternate stack starts with the thread's own FS base. */
    .globl native_signal_entry
native_signal_entry:
    push 0 /* the kernel leaves AC and NT as the program had them */
    popfq
    rdfsbase rcx
    rdgsbase r8
    xor eax, eax
    mov fs, eax
    mov gs, eax
    mov rax, [rdx + 16] /* uc_stack.ss_sp */
    mov rax, [rax]
    wrfsbase rax
    jmp native_on_signal

    .section .note.GNU-stack, "", @progbits
