/*
 * A kernel of its own, for the debugger's tests. Each round meets what makes stepping hard: page
 * faults, a rep of several chunks, and interrupts that are due just where a breakpoint is.
 */
#define ROUNDS 3
#define SPINS 200000000
#define PAGE 0x1000
#define LARGE_PAGE 0x200000
#define IDENTITY_PAGES 8
#define WINDOW (IDENTITY_PAGES * LARGE_PAGE) /* whose pages are mapped on demand */
#define WINDOW_PAGES 4
#define WINDOW_FRAMES 0x800000
#define COPY_SIZE 0x2800
#define WRITABLE 3
#define LARGE 0x80
#define CR4_VECTORS 0x40600
#define XCR0_AVX 7

#define CODE_SELECTOR 0x10
#define INTERRUPT_GATE 0x8e00
#define PAGE_FAULT 14
#define VECTOR 0x40
#define MSR_APIC_BASE 0x1b
#define APIC_BASE_X2APIC 0xc00
#define MSR_APIC_EOI 0x80b
#define MSR_APIC_SPURIOUS 0x80f
#define APIC_ENABLED 0x1ff
#define MSR_APIC_TIMER 0x832
#define MSR_APIC_INITIAL_COUNT 0x838
#define MSR_APIC_SELF_IPI 0x83f
#define TIMER_TICKS 1000000
#define SERIAL_PORT 0x3f8
#define POWER_PORT 0x604
#define POWER_OFF 0x3400

    .intel_syntax noprefix

.macro write_msr index, value
    mov ecx, \index
    mov eax, \value
    xor edx, edx
    wrmsr
.endm

.macro set_gate vector, handler
    mov eax, offset \handler
    mov [idt + 16 * \vector], ax
    mov dword ptr [idt + 16 * \vector + 2], INTERRUPT_GATE << 16 | CODE_SELECTOR
    shr eax, 16
    mov [idt + 16 * \vector + 6], ax
.endm

.macro print character
    mov edx, SERIAL_PORT
    mov al, \character
    out dx, al
.endm

    .text
    .globl _start, window
    .set window, WINDOW
_start:
    mov esp, offset stack_top
    set_gate PAGE_FAULT, on_fault
    set_gate VECTOR, on_interrupt
    lidt [idt_pointer]
    mov eax, offset top_table
    mov cr3, rax
    mov ecx, MSR_APIC_BASE
    rdmsr
    or eax, APIC_BASE_X2APIC
    wrmsr
    write_msr MSR_APIC_SPURIOUS, APIC_ENABLED
    write_msr MSR_APIC_TIMER, VECTOR
    mov rax, cr4
    or eax, CR4_VECTORS
    mov cr4, rax
    xor ecx, ecx
    xor edx, edx
    mov eax, XCR0_AVX
    xsetbv
    fninit
    fldpi
    fld1
    vmovdqu ymm9, [lanes]
    mov r12d, 1

round:
    mov edi, offset window_table
    xor eax, eax
    mov ecx, WINDOW_PAGES
    rep stosq
    mov rax, cr3
    mov cr3, rax
    fadd st(0), st(1)
    vpaddd ymm3, ymm3, ymm9
store:
    mov [WINDOW + 3 * PAGE], r12 /* faults */
    mov [source + PAGE], r12
    mov [source + PAGE + 8], r12
    mov esi, offset source
    mov edi, WINDOW
    mov ecx, COPY_SIZE
copy:
    rep movsb /* three chunks, each of which faults first */
load:
    mov rbx, [WINDOW + PAGE]
    write_msr MSR_APIC_SELF_IPI, VECTOR
    sti
    call shared /* the interrupt waits for this instruction, and no longer */
    cli
    write_msr MSR_APIC_INITIAL_COUNT, TIMER_TICKS
    sti
    hlt
awake:
    cli
    inc r12
    cmp r12, ROUNDS
    jbe round

rounds_done:
    print 0x24 /* a dollar sign, which would start a packet */
    mov ecx, SPINS
spin:
    mov [busy], ecx
    dec ecx
    jnz spin
spun:
    print '!'
    mov edx, POWER_PORT
    mov ax, POWER_OFF
    out dx, ax

shared:
    inc qword ptr [calls]
shared_return:
    ret

on_interrupt:
    push rax
    push rcx
    push rdx
    call shared
    write_msr MSR_APIC_EOI, 0
    pop rdx
    pop rcx
    pop rax
interrupt_return:
    iretq

on_fault:
    push rax
    push rcx
    mov rcx, cr2
    sub ecx, WINDOW
    and ecx, -PAGE
    lea eax, [rcx + WINDOW_FRAMES + WRITABLE]
    shr ecx, 9
    mov [window_table + rcx], rax
    pop rcx
    pop rax
    add rsp, 8
    iretq

    .data
    .balign PAGE
top_table:
    .quad upper_table + WRITABLE
    .balign PAGE
upper_table:
    .quad middle_table + WRITABLE
    .balign PAGE
middle_table:
    .set frame, 0
    .rept IDENTITY_PAGES
    .quad frame + LARGE + WRITABLE
    .set frame, frame + LARGE_PAGE
    .endr
    .quad window_table + WRITABLE
    .balign PAGE
window_table:
    .skip PAGE
source:
    .skip 3 * PAGE
idt:
    .skip PAGE
    .skip PAGE
stack_top:
lanes:
    .long 1, 2, 3, 4, 5, 6, 7, 8
calls:
    .quad 0
idt_pointer:
    .word PAGE - 1
    .quad idt
greeting:
    .asciz "bare debuggee"
    .balign PAGE
busy:
    .quad 0
untouched:
    .quad 0

    .section .note.GNU-stack, "", @progbits
