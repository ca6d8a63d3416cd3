/* What a small kernel needs to run ring 3 on the virtual PC, with a timer. */
#define PAGE 0x1000
#define LARGE_PAGE 0x200000
#define OPEN 7
#define LARGE 0x80
#define CR4_USUAL 0x50600 /* SSE, XSAVE and FSGSBASE */
#define XCR0_AVX 7
#define FLAGS_WITH_INTERRUPTS 0x202

#define KERNEL_CS 0x10
#define USER_DS 0x2b /* as in Linux */
#define USER_CS 0x33
#define TSS_SELECTOR 0x40
#define TSS_SIZE 104
#define INTERRUPT_GATE 0x8e00
#define PAGE_FAULT_VECTOR 14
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
#define POWER_PORT 0x604
#define POWER_OFF 0x3400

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

/* Needs `top_table`. The timer starts at a write to MSR_APIC_INITIAL_COUNT. */
.macro start_kernel
    mov esp, offset stack_top
    mov eax, offset top_table
    mov cr3, rax
    lidt [idt_pointer]
    mov eax, offset tss
    or [gdt + TSS_SELECTOR + 2], eax
    lgdt [gdt_pointer]
    mov eax, TSS_SELECTOR
    ltr ax

    /* The kvm and direct engines take only guests that have these. */
    mov rax, cr4
    or eax, CR4_USUAL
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
.endm

.macro enter_user code, stack
    push USER_DS
    push \stack
    push FLAGS_WITH_INTERRUPTS
    push USER_CS
    push offset \code
    iretq
.endm

/* `middle_table`, which maps the first GiB, must come next. */
.macro upper_tables
    .balign PAGE
top_table:
    .quad upper_table + OPEN
    .balign PAGE
upper_table:
    .quad middle_table + OPEN
    .balign PAGE
.endm

.macro kernel_data
    .balign PAGE
idt:
    .skip 2 * PAGE
stack_top:
gdt:
    .quad 0, 0
    .quad 0x00af9b000000ffff, 0x00cf93000000ffff /* the kernel's code and data */
    .quad 0
    .quad 0x00cff3000000ffff, 0x00affb000000ffff /* the user's data and code */
    .quad 0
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
.endm
