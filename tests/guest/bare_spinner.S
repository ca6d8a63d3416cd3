/*
 * A kernel of its own that spins in ring 3, with no periodic tick to cover up a lost wake-up. It
 * prints a dot for each of a few timer interrupts, and from then on only echoes the console.
 */
#define TICKS 3
#define TICK_LENGTH 30000000
#define PAGE 0x1000
#define LARGE_PAGE 0x200000
#define OPEN 7
#define LARGE 0x80
#define CR4_VECTORS 0x40600
#define XCR0_AVX 7
#define FLAGS_WITH_INTERRUPTS 0x202

#define KERNEL_CS 0x10
#define USER_DS 0x23
#define USER_CS 0x2b
#define TSS_SELECTOR 0x30
#define TSS_SIZE 104
#define INTERRUPT_GATE 0x8e00
#define TIMER_VECTOR 0x40
#define SERIAL_VECTOR 0x41

#define MSR_APIC_BASE 0x1b
#define APIC_BASE_X2APIC 0xc00
#define MSR_APIC_EOI 0x80b
#define MSR_APIC_SPURIOUS 0x80f
#define APIC_ENABLED 0x1ff
#define MSR_APIC_TIMER 0x832
#define MSR_APIC_INITIAL_COUNT 0x838
#define IOAPIC 0xfec00000
#define IOAPIC_PAGE (2 * LARGE_PAGE) /* where it is mapped */
#define IOAPIC_WINDOW 0x10
#define IOAPIC_SERIAL_ENTRY 0x18
#define SERIAL_DATA 0x3f8
#define SERIAL_INTERRUPTS 0x3f9
#define SERIAL_MODEM 0x3fc
#define ON_RECEIVING 1
#define MODEM_READY 0xb

    .intel_syntax noprefix

.macro write_msr index, value
    mov ecx, \index
    mov eax, \value
    xor edx, edx
    wrmsr
.endm

.macro write_port port, value
    mov edx, \port
    mov al, \value
    out dx, al
.endm

.macro set_gate vector, handler
    mov eax, offset \handler
    mov [idt + 16 * \vector], ax
    mov dword ptr [idt + 16 * \vector + 2], INTERRUPT_GATE << 16 | KERNEL_CS
    shr eax, 16
    mov [idt + 16 * \vector + 6], ax
.endm

    .text
    .globl _start
_start:
    mov esp, offset stack_top
    mov eax, offset top_table
    mov cr3, rax
    set_gate TIMER_VECTOR, on_timer
    set_gate SERIAL_VECTOR, on_serial
    lidt [idt_pointer]
    mov eax, offset tss
    or [gdt + TSS_SELECTOR + 2], eax
    lgdt [gdt_pointer]
    mov eax, TSS_SELECTOR
    ltr ax

    /* The kvm engine takes only guests that have these. */
    mov rax, cr4
    or eax, CR4_VECTORS
    mov cr4, rax
    xor ecx, ecx
    xor edx, edx
    mov eax, XCR0_AVX
    xsetbv

    mov ecx, MSR_APIC_BASE
    rdmsr
    or eax, APIC_BASE_X2APIC
    wrmsr
    write_msr MSR_APIC_SPURIOUS, APIC_ENABLED
    write_msr MSR_APIC_TIMER, TIMER_VECTOR
    write_msr MSR_APIC_INITIAL_COUNT, TICK_LENGTH
    mov dword ptr [IOAPIC_PAGE], IOAPIC_SERIAL_ENTRY
    mov dword ptr [IOAPIC_PAGE + IOAPIC_WINDOW], SERIAL_VECTOR
    write_port SERIAL_MODEM, MODEM_READY
    write_port SERIAL_INTERRUPTS, ON_RECEIVING
    mov ebx, TICKS

    push USER_DS
    push 0
    push FLAGS_WITH_INTERRUPTS
    push USER_CS
    push offset spin
    iretq
spin:
    inc r8
    jmp spin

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
    .balign PAGE
top_table:
    .quad upper_table + OPEN
    .balign PAGE
upper_table:
    .quad middle_table + OPEN
    .balign PAGE
middle_table:
    .quad LARGE + OPEN, LARGE_PAGE + LARGE + OPEN, IOAPIC + LARGE + OPEN
    .balign PAGE
idt:
    .skip 2 * PAGE
stack_top:
gdt:
    .quad 0, 0
    .quad 0x00af9b000000ffff, 0x00cf93000000ffff /* the kernel's code and data */
    .quad 0x00cff3000000ffff, 0x00affb000000ffff /* the user's data and code */
    .quad 0x0000890000000000 + TSS_SIZE - 1, 0
gdt_pointer:
    .word gdt_pointer - gdt - 1
    .quad gdt
idt_pointer:
    .word PAGE - 1
    .quad idt
tss:
    .long 0
    .quad stack_top
    .skip TSS_SIZE

    .section .note.GNU-stack, "", @progbits
