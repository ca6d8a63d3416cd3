/* Segment registers and descriptor tables in 64-bit mode. */
#include "case.inc"

CASE(fs_and_gs_bases)
    mov qword ptr [FRAME(0) + 8], 1
    mov qword ptr [FRAME(1) + 8], 2
    IS_INVALID(rdfsbase rax)
    SET_CR_BIT(cr4, CR4_FSGSBASE)
    WRITE_MSR(MSR_GS_BASE, FRAME(0))
    WRITE_MSR(MSR_KERNEL_GS_BASE, FRAME(1))
    REPEAT(2)
    mov rbx, gs:[8]
    swapgs
    mov rbp, gs:[8]
    swapgs
    EXPECT(rbx, 1)
    EXPECT(rbp, 2)
    END_REPEAT
    wrfsbase r15
    mov rcx, -1 << 32
    EXPECT(fs:[ecx + 8], 1)
    .byte 0x64 /* lea ignores the segment */
    lea rbx, [8]
    EXPECT(rbx, 8)
    mov esi, 8
    lods rax, qword ptr fs:[rsi]
    EXPECT(rax, 1)
    READ_MSR(MSR_FS_BASE)
    EXPECT(rax, r15)
    mov rax, NOT_CANONICAL
    IS_REFUSED(wrgsbase rax)
    /* As on Intel's processors, a null selector clears the base. */
    LOAD(fs, 0)
    rdfsbase rax
    EXPECT(rax, 0)
    DONE

CASE(loading_a_segment)
    PUT_DESCRIPTOR(0x00cf92000000ffff | (FRAME(1) << 16))
    mov qword ptr [FRAME(1)], 7
    LOAD(gs, SPARE_SELECTOR)
    EXPECT(gs:[0], 7)
    EXPECT_BITS([GDT + SPARE_SELECTOR], 1 << 40, 1 << 40)
    push gs
    pop fs
    EXPECT(fs:[0], 7)
    /* The other segments have no base in 64-bit mode. */
    mov ds, eax
    EXPECT([FRAME(1)], 7)
    mov dword ptr [FRAME(0)], 0x1234
    mov word ptr [FRAME(0) + 4], USER_DS
    lfs ebx, [FRAME(0)]
    EXPECT(rbx, 0x1234)
    mov eax, fs
    EXPECT(rax, USER_DS)
    DONE

#define LOAD_FAULTS(vector, register, selector) \
    mov eax, selector; FAULTS(vector, (selector) & ~3, mov register, eax)

CASE(segment_load_faults)
    LOAD_FAULTS(PROTECTION, ds, GDT_LIMIT + 1)
    LOAD_FAULTS(PROTECTION, ds, 4) /* in an LDT that is not there */
    LOAD_FAULTS(PROTECTION, ds, TSS_SELECTOR)
    LOAD_FAULTS(PROTECTION, ds, KERNEL_DS | 3)
    LOAD_FAULTS(PROTECTION, ss, KERNEL_CS)
    LOAD_FAULTS(PROTECTION, ss, USER_DS)
    PUT_DESCRIPTOR(0x00cf12000000ffff)
    LOAD_FAULTS(NOT_PRESENT, es, SPARE_SELECTOR)
    LOAD_FAULTS(STACK_FAULT, ss, SPARE_SELECTOR)
    push SPARE_SELECTOR
    FAULTS(NOT_PRESENT, SPARE_SELECTOR, pop fs)
    EXPECT(rsp, BOOT_STACK - 8)
    LOAD(ss, 0)
    TO_USER
    LOAD_FAULTS(PROTECTION, ds, KERNEL_DS)
    LOAD_FAULTS(PROTECTION, ss, 3)
    DONE

CASE(local_descriptor_table)
    /* The table is in the window, so its base needs the descriptor's second half. */
    PUT_DESCRIPTOR(0x000082000000000f)
    mov qword ptr [GDT + SPARE_SELECTOR + 8], LOWER_WINDOW >> 32
    LOAD([FRAME(0) + 8], 0x0040f30000001234)
    mov eax, SPARE_SELECTOR
    lldt ax
    sldt ebx
    EXPECT(rbx, SPARE_SELECTOR)
    mov eax, 8 | 4 | 3
    lsl ebx, eax
    EXPECT(rbx, 0x1234)
    LOAD_FAULTS(PROTECTION, ds, 16 | 4)
    mov eax, TSS_SELECTOR
    FAULTS(PROTECTION, TSS_SELECTOR, lldt ax)
    FAULTS(PROTECTION, TSS_SELECTOR, ltr ax) /* it is busy */
    DONE

#define INSPECT(flag, selector, ...) mov eax, selector; __VA_ARGS__; EXPECT_FLAGS(ZF, flag)

CASE(inspecting_descriptors)
    INSPECT(ZF, KERNEL_CS, lar ebx, eax)
    EXPECT(rbx, 0xa09b00)
    INSPECT(ZF, TSS_SELECTOR, lsl ebx, eax)
    EXPECT(rbx, TSS_LIMIT)
    INSPECT(ZF, USER_DS, lsl ebx, eax)
    EXPECT(rbx, 0xffffffff)
    INSPECT(ZF, KERNEL_CS, verr ax)
    INSPECT(0, KERNEL_CS, verw ax)
    INSPECT(ZF, KERNEL_DS, verw ax)
    INSPECT(0, 0, verr ax)
    TO_USER
    mov rbx, -1
    INSPECT(0, KERNEL_DS, lsl ebx, eax)
    INSPECT(0, GDT_LIMIT + 1, lar ebx, eax)
    EXPECT(rbx, -1)
    DONE

CASE(far_calls)
    mov qword ptr [FRAME(0)], offset 2f
    mov word ptr [FRAME(0) + 8], KERNEL_CS
    rex64 call fword ptr [FRAME(0)]
1:  EXPECT(rsp, BOOT_STACK)
    PUT_DESCRIPTOR(0x00008c0000100000) /* a call gate, which the model lacks */
    mov word ptr [FRAME(0) + 4], SPARE_SELECTOR
    FAULTS(PROTECTION, SPARE_SELECTOR, call fword ptr [FRAME(0)])
    PUT_DESCRIPTOR(0x00af1b000000ffff)
    FAULTS(NOT_PRESENT, SPARE_SELECTOR, jmp fword ptr [FRAME(0)])
    DONE
2:  EXPECT([rsp], offset 1b)
    EXPECT([rsp + 8], KERNEL_CS)
    retfq

CASE(code_segments_outside_the_model)
    mov dword ptr [FRAME(0)], PAGE
    mov word ptr [FRAME(0) + 4], SPARE_SELECTOR
    PUT_DESCRIPTOR(0x00009b000000ffff) /* 16 bits */
    RAISES(PROTECTION, 0, PAGE, jmp fword ptr [FRAME(0)])
    PUT_DESCRIPTOR(0x00cf9b001000ffff) /* with a base */
    RAISES(PROTECTION, 0, PAGE, jmp fword ptr [FRAME(0)])
    DONE
