/* The two moments at which the host's registers belong neither to C nor to the test program. */
    .intel_syntax noprefix
    .text

/* native_enter(frame, xsave_image, host_stack): see `struct entry_frame`. It returns at a signal. */
    .globl native_enter
native_enter:
    .irp reg, rbx, rbp, r12, r13, r14, r15
    push \reg
    .endr
    mov [rdx], rsp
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

/* A signal handler. The alternate stack starts with the thread's own FS base and stack pointer. */
    .globl native_signal_entry
native_signal_entry:
    push 0 /* the kernel leaves AC and NT as the program had them */
    popfq
    rdfsbase rcx
    rdgsbase r8
    xor eax, eax
    mov fs, eax
    mov gs, eax
    mov rbx, [rdx + 16] /* uc_stack.ss_sp */
    mov rax, [rbx]
    wrfsbase rax
    push rax /* aligns the stack */
    call native_on_signal
    /* Not siglongjmp(), for which AddressSanitizer would read /proc/self/maps each time. */
    mov rsp, [rbx + 8]
    .irp reg, r15, r14, r13, r12, rbp, rbx
    pop \reg
    .endr
    ret

    .section .note.GNU-stack, "", @progbits
