/*
 * The self-test's guest program, for ring 3. It leans on everything that translated code needs of
 * the host, and ends in a store that runs off the page at rdi.
 */
    .intel_syntax noprefix
    .section .rodata

    .globl kvm_self_test_program, kvm_self_test_program_end
kvm_self_test_program:
    lea     rbx, [rip + .Lmix]
.Lround:
    call    rbx
    vpaddd  ymm15, ymm15, [rdi]
    vmovdqu [rdi + 32], ymm15
    addsd   xmm1, [rdi]
    dec     esi
    jnz     .Lround
    vpcmpeqb ymm0, ymm0, ymm0
    vmovdqu [rdi + 4096 - 16], ymm0

.Lmix:
    imul    r11, fs:[8], 31
    lea     rcx, [r11 + rsi]
    rol     rcx, cl
    mov     fs:[8], rcx
    ret
kvm_self_test_program_end:

    .section .note.GNU-stack, "", @progbits
