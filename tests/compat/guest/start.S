#define MSR_APIC_EOI 0x80b
#define RDMSR_SIZE 2

    .text
    .globl _start, on_interrupt, on_msr_fault
_start:
    call guest_main
    ud2

on_interrupt:
    push %rax
    push %rcx
    push %rdx
    incq interrupt_count(%rip)
    mov $MSR_APIC_EOI, %ecx
    xor %eax, %eax
    xor %edx, %edx
    wrmsr
    pop %rdx
    pop %rcx
    pop %rax
    iretq

/* Notes the #GP, drops its error code, and steps over the rdmsr. */
on_msr_fault:
    movb $1, msr_faulted(%rip)
    add $8, %rsp
    addq $RDMSR_SIZE, (%rsp)
    iretq

    .bss
    .globl interrupt_count, msr_faulted
    .balign 8
interrupt_count:
    .quad 0
msr_faulted:
    .byte 0

    .section .note.GNU-stack, "", @progbits
