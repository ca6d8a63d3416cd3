/* The start of memory: the tables, the code that starts a program, and the handler of events. */
#include "case.inc"

#define STUB_SIZE 16
#define VECTORS 256
#define CASE_ENTRY 8
#define CASE_WINDOW 12

    .section .fixed, "awx"
    CODE64
    .long start, cases_start, cases_end

    .org PAGE_TABLE_ROOT
    .quad LOW_PDPT | OPEN
    .org LOW_PDPT
    .quad LOW_PD | OPEN
    .org LOW_PD
    .quad LOW_PT | OPEN
    .org LOW_PT
    .set address, 0
  .rept RAM_SIZE / PAGE
    .if address == 0 || address == HOLE
    .quad 0
    .elseif address == DEVICE
    .quad DEVICE_PHYSICAL | OPEN
    .else
    .quad address | OPEN
    .endif
    .set address, address + PAGE
  .endr

    .org WINDOW_PD
    .quad WINDOW_PT | OPEN
    .org WINDOW_PT
    .set address, FRAMES
  .rept FRAME_COUNT
    .quad address | OPEN
    .set address, address + PAGE
  .endr

    .org GDT
    .quad 0
    .quad 0x00cf9b000000ffff /* KERNEL_CS32 */
    .quad 0x00af9b000000ffff /* KERNEL_CS */
    .quad 0x00cf93000000ffff /* KERNEL_DS */
    .quad 0x00cffb000000ffff /* USER_CS32 */
    .quad 0x00cff3000000ffff /* USER_DS */
    .quad 0x00affb000000ffff /* USER_CS */
    .quad 0, 0
    .quad 0x0000890000000000 | (TSS << 16) | TSS_LIMIT, 0

    .org TSS + TSS_RSP0
    .quad RING0_STACK
    .org TSS + TSS_IST1
    .quad IST_STACK
    .org TSS + 102
    .word 104
    .fill DENIED_PORT / 8, 1, 0
    .fill TSS + TSS_LIMIT + 1 - (TSS + 104 + DENIED_PORT / 8), 1, 0xff

    .org IDT
    .set vector, 0
  .rept VECTORS
    .word (STUBS + vector * STUB_SIZE) & 0xffff, KERNEL_CS
    .if vector == BREAKPOINT || vector == OVERFLOW || vector == TO_KERNEL_VECTOR
    .byte 0, USER_GATE
    .else
    .byte 0, KERNEL_GATE
    .endif
    .word STUBS >> 16
    .quad 0
    .set vector, vector + 1
  .endr

/* The frame's alignment shows whether the CPU pushed an error code. */
    .org STUBS
    .set vector, 0
  .rept VECTORS - 1
    test spl, 8
    jz 1f
    push NO_CODE
1:  .byte 0x6a, vector /* push, in its short form for every vector */
    jmp handle_event
    .set vector, vector + 1
    .org STUBS + vector * STUB_SIZE
  .endr
    /* TO_KERNEL_VECTOR */
    mov qword ptr [rsp + 8], KERNEL_CS
    mov qword ptr [rsp + 24], BOOT_STACK
    mov qword ptr [rsp + 32], KERNEL_DS
    iretq

    .org CODE
gdt_pointer:
    .word GDT_LIMIT
    .quad GDT
idt_pointer:
    .word VECTORS * 16 - 1
    .quad IDT

/* rsi points to the program's entry in the table. */
start:
    lgdt [gdt_pointer]
    lidt [idt_pointer]
    mov eax, TSS_SELECTOR
    ltr ax
    LOAD(cr4, (1 << CR4_PAE) | (1 << CR4_OSFXSR) | (1 << CR4_OSXMMEXCPT) | (1 << CR4_OSXSAVE))
    WRITE_MSR(MSR_EFER, EFER_SCE | EFER_LME | EFER_NXE)
    mov eax, 7
    xor ecx, ecx
    xsetbv
    mov r15d, [rsi + CASE_WINDOW]
    mov eax, r15d
    and eax, 511
    lea r10, [WINDOW_PDPT + rax * 8]
    mov qword ptr [r10], WINDOW_PD | OPEN
    mov eax, r15d
    shr eax, 9
    lea r14, [PAGE_TABLE_ROOT + rax * 8]
    mov qword ptr [r14], WINDOW_PDPT | OPEN
    shl r15, 46
    sar r15, 16
    mov eax, [rsi + CASE_ENTRY]
    jmp rax

/* Above the saved registers lie the vector, the error code and the CPU's frame. */
#define STACKED(seen) (rsp + 16 + (seen) - SEEN_VECTOR)

handle_event:
    push rax
    push rcx
    pushfq
    pop [HANDLER_FLAGS]
    mov [HANDLER_SS], ss
    lea rax, [STACKED(SEEN_SS + 8)]
    mov [HANDLER_STACK], rax
  .irp seen, SEEN_ERROR, SEEN_CS, SEEN_FLAGS, SEEN_RSP, SEEN_SS
    mov rax, [STACKED(\seen)]
    mov [\seen], rax
  .endr
    mov rax, cr2
    mov [SEEN_CR2], rax

    mov ecx, [SEEN_COUNT]
    inc dword ptr [SEEN_COUNT]
    and ecx, LOG_LENGTH - 1
    mov rax, [STACKED(SEEN_RIP)]
    mov [SEEN_RIP], rax
    mov [LOGGED_RIP(rcx)], rax
    movzx eax, byte ptr [STACKED(SEEN_VECTOR)]
    mov [SEEN_VECTOR], rax
    mov [LOGGED_VECTOR(rcx)], rax

    xor ecx, ecx
    cmp eax, PAGE_FAULT
    cmove ecx, [IMPLIED_ERROR]
    xor [SEEN_ERROR], rcx

    cmp eax, DEBUG
    jne 1f
    mov rax, dr6
    mov [SEEN_DR6], rax
    LOAD(dr6, DR6_CLEAR)
    or dword ptr [STACKED(SEEN_FLAGS)], RF

1:  mov eax, [RESUME]
    cmp eax, IN_PLACE
    jb unexpected_event
    je 2f
    mov dword ptr [RESUME], 0
    mov [STACKED(SEEN_RIP)], rax
    mov rax, [RESUME_CS]
    mov [STACKED(SEEN_CS)], rax
    mov rax, [RESUME_SS]
    mov [STACKED(SEEN_SS)], rax
    and dword ptr [STACKED(SEEN_FLAGS)], ~(TF | RF)
2:  pop rcx
    pop rax
    add rsp, 16
    iretq

unexpected_event:
    LOAD([CHECK_ACTUAL], [SEEN_VECTOR])
    LOAD([CHECK_EXPECTED], [SEEN_RIP])
    out PORT_UNEXPECTED, al

    /* Programs start on a page of their own. */
    .balign PAGE
