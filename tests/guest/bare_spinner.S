/*
 * A kernel of its own that spins in ring 3, with no periodic tick to cover up a lost wake-up. It
 * prints a dot for each of a few timer interrupts, and from then on only echoes the console.
 */
#include "bare_pc.inc"

#define TICKS 3
#define TICK_LENGTH 30000000

    .text
    .globl _start
_start:
    start_kernel
    set_gate TIMER_VECTOR, on_timer
    set_gate SERIAL_VECTOR, on_serial
    write_msr MSR_APIC_INITIAL_COUNT, TICK_LENGTH
    mov dword ptr [IOAPIC_PAGE], IOAPIC_SERIAL_ENTRY
    mov dword ptr [IOAPIC_PAGE + IOAPIC_WINDOW], SERIAL_VECTOR
    write_port SERIAL_MODEM, MODEM_READY
    write_port SERIAL_INTERRUPTS, ON_RECEIVING
    mov ebx, TICKS
    enter_user spin, 0
spin:
    inc r8
    jmp spin
#ifdef WITH_RDRAND
    rdrand eax /* never runs, but keeps the page from the direct engine */
#endif

on_timer:
    write_port SERIAL_DATA, '.'
    dec ebx
    jz finish_interrupt
    write_msr MSR_APIC_INITIAL_COUNT, TICK_LENGTH
    jmp finish_interrupt

/* Without a FIFO the port holds one byte, so the rest of a burst waits for room. */
on_serial:
    mov edx, SERIAL_DATA
    in al, dx
    out dx, al
finish_interrupt:
    write_msr MSR_APIC_EOI, 0
    iretq

    .data
    upper_tables
middle_table:
    .quad LARGE + OPEN, LARGE_PAGE + LARGE + OPEN, IOAPIC + LARGE + OPEN
    kernel_data

    .section .note.GNU-stack, "", @progbits
