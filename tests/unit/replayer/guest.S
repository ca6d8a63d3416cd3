/*
 * A guest that boots twice. Each time it prints a random letter, counts, and waits for its timer;
 * then it resets the first time and powers off the second. It is data to the host.
 */
#include "guest.h"

#define MSR_APIC_BASE 0x1b
#define APIC_BASE_X2APIC 0xc00
#define MSR_APIC_SPURIOUS 0x80f
#define APIC_ENABLED 0x1ff
#define MSR_APIC_TIMER 0x832
#define TIMER_DEADLINE_MODE 0x40040
#define MSR_TSC_DEADLINE 0x6e0
#define SERIAL_PORT 0x3f8
#define RESET_PORT 0xcf9
#define RESET_CPU 6
#define POWER_PORT 0x604
#define POWER_OFF 0x3400

    .intel_syntax noprefix
    .section .rodata
    .globl guest_start, guest_round, guest_end

guest_start:
    rdrand rax
    mov [GUEST_SECRET], rax
    rdrand rax
    and eax, 15
    add eax, 'a'
    mov edx, SERIAL_PORT
    out dx, al

    mov ecx, GUEST_ROUNDS
1:  dec ecx
guest_round:
    inc qword ptr [GUEST_COUNTER]
    test ecx, ecx
    jnz 1b

    mov ecx, MSR_APIC_BASE
    rdmsr
    or eax, APIC_BASE_X2APIC
    wrmsr
    mov ecx, MSR_APIC_SPURIOUS
    mov eax, APIC_ENABLED
    wrmsr
    mov ecx, MSR_APIC_TIMER
    mov eax, TIMER_DEADLINE_MODE
    wrmsr
    rdtsc
    add eax, GUEST_WAIT_NS
    adc edx, 0
    mov ecx, MSR_TSC_DEADLINE
    wrmsr
    /* The deadline reads as zero once the timer has fired. */
2:  inc rbx
    rdmsr
    or eax, edx
    jnz 2b

    cmp qword ptr [GUEST_COUNTER], GUEST_ROUNDS
    jne 3f
    mov edx, RESET_PORT
    mov al, RESET_CPU
    out dx, al
3:  mov edx, POWER_PORT
    mov ax, POWER_OFF
    out dx, ax
guest_end:

    .section .note.GNU-stack, "", @progbits
