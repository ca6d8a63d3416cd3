/* Exceptions: their causes, their frames, their stacks, and faults during their delivery. */
#include "case.inc"

#define SOME_VECTOR 0x40

CASE(fault_frame)
    mov rsp, BOOT_STACK - 0x13
    SET_FLAGS(CF | SF | IF | DF | ID)
    IS_INVALID(ud2)
    EXPECT([SEEN_CS], KERNEL_CS)
    EXPECT([SEEN_FLAGS], 2 | CF | SF | IF | DF | ID | RF)
    EXPECT([SEEN_RSP], BOOT_STACK - 0x13)
    EXPECT([SEEN_SS], KERNEL_DS)
    EXPECT([HANDLER_STACK], BOOT_STACK - 0x20)
    EXPECT([HANDLER_SS], KERNEL_DS)
    EXPECT_BITS([HANDLER_FLAGS], IF | DF | ID, DF | ID)
    EXPECT(rsp, BOOT_STACK - 0x13)
    EXPECT_FLAGS(-1, 2 | CF | SF | IF | DF | ID)
    DONE

CASE(software_interrupts_are_traps)
    TRAPS(BREAKPOINT, int3)
    EXPECT_BITS([SEEN_FLAGS], RF, 0)
    TRAPS(DEBUG, int1)
    EXPECT([SEEN_DR6], DR6_CLEAR)
    TRAPS(SOME_VECTOR, int SOME_VECTOR)
    /* Only the exception itself pushes an error code. */
    TRAPS(PAGE_FAULT, int PAGE_FAULT)
    DONE

CASE(trap_gate_leaves_interrupts_on)
    mov byte ptr [GATE(SOME_VECTOR) + GATE_TYPE], TRAP_GATE
    SET_FLAGS(IF | NT)
    TRAPS(SOME_VECTOR, int SOME_VECTOR)
    EXPECT_BITS([HANDLER_FLAGS], IF | NT, IF)
    DONE

CASE_IN_EACH_RING(divide_error)
    mov eax, 5
    mov edx, 1
    xor ebx, ebx
    FAULTS(DIVIDE_ERROR, NO_CODE, div rbx)
    FAULTS(DIVIDE_ERROR, NO_CODE, idiv bl)
    FAULTS(DIVIDE_ERROR, NO_CODE, div dword ptr [FRAME(0)])
    mov ebx, 1
    FAULTS(DIVIDE_ERROR, NO_CODE, div rbx)
    FAULTS(DIVIDE_ERROR, NO_CODE, div ebx)
    FAULTS(DIVIDE_ERROR, NO_CODE, div bx)
    EXPECT(rax, 5)
    EXPECT(rdx, 1)
    mov rbx, -1
    mov rax, 1 << 63
    cqo
    FAULTS(DIVIDE_ERROR, NO_CODE, idiv rbx)
    xchg rax, rdx
    not rax
    FAULTS(DIVIDE_ERROR, NO_CODE, idiv rbx)
    mov eax, 0xff80
    FAULTS(DIVIDE_ERROR, NO_CODE, idiv bl)
    DONE

CASE_IN_EACH_RING(instructions_outside_the_model)
    IS_INVALID(vmcall)
    IS_INVALID(vmmcall)
    IS_INVALID(monitor)
    IS_INVALID(mwait)
    IS_INVALID(rdpkru)
    IS_INVALID(xtest)
    IS_INVALID(rsm)
    IS_INVALID(invpcid rax, [FRAME(0)])
    IS_INVALID(xsaveopt [FRAME(0)])
    IS_INVALID(xsavec [FRAME(0)])
    IS_INVALID(clflushopt [FRAME(0)])
    IS_INVALID(vpxord zmm0, zmm0, zmm0)
    IS_INVALID(extrq xmm0, xmm1)
    /* These programs run on a model with no options. */
    IS_INVALID(aesenc xmm0, xmm1)
    IS_INVALID(pclmulqdq xmm0, xmm1, 0)
    IS_INVALID(adcx rax, rbx)
    IS_INVALID(sha1msg1 xmm0, xmm1)
    IS_INVALID(.byte 0xf0; add eax, ebx) /* lock, without a memory operand */
    IS_INVALID(.byte 0x8e, 0xc8)         /* mov cs, eax */
    DONE

CASE_IN_EACH_RING(instruction_longer_than_15_bytes)
    .fill 14, 1, 0x3e
    nop
    IS_REFUSED(.fill 15, 1, 0x3e; nop)
    DONE

CASE_IN_EACH_RING(addresses_that_are_not_canonical)
    mov rbx, NOT_CANONICAL
    mov rbp, rbx
    IS_REFUSED(mov eax, [rbx])
    IS_REFUSED(mov [rbx], eax)
    IS_REFUSED(mov eax, [rbx - 2])
    IS_REFUSED(movups xmm0, [rbx])
    FAULTS(STACK_FAULT, 0, mov eax, [rbp])
    FAULTS(STACK_FAULT, 0, leave)
    EXPECT(rsp, BOOT_STACK)
    /* An alias of a cached page in all but the top bits. */
    mov eax, [FRAME(0)]
    mov rcx, (1 << 63) + FRAME(0)
    IS_REFUSED(mov eax, [rcx])
    DONE

CASE_IN_EACH_RING(branch_to_an_address_that_is_not_canonical)
    mov rbx, NOT_CANONICAL
    IS_REFUSED(jmp rbx)
    IS_REFUSED(call rbx)
    EXPECT(rsp, BOOT_STACK)
    push rbx
    IS_REFUSED(jmp [rsp])
    IS_REFUSED(ret)
    EXPECT(rsp, BOOT_STACK - 8)
    DONE

CASE_IN_EACH_RING(misaligned_vectors)
    IS_REFUSED(movaps xmm0, [FRAME(0) + 8])
    IS_REFUSED(paddb xmm0, [FRAME(0) + 1])
    IS_REFUSED(vmovdqa [FRAME(0) + 16], ymm0)
    IS_REFUSED(cmpxchg16b [FRAME(0) + 8])
    IS_REFUSED(fxsave [FRAME(0) + 8])
    vpaddb xmm0, xmm0, [FRAME(0) + 1]
    DONE

CASE(floating_point_unit_switched_off)
    REPEAT(3)
    call use_sse
    SET_CR_BIT(cr0, CR0_TS)
    RAISES(NO_FPU, NO_CODE, offset use_sse + 2, call use_sse)
    FAULTS(NO_FPU, NO_CODE, fld1)
    FAULTS(NO_FPU, NO_CODE, vzeroupper)
    FAULTS(NO_FPU, NO_CODE, paddb mm0, mm1)
    clts
    END_REPEAT
    FAULTS(NO_FPU, NO_CODE, pxor xmm0, xmm0; SET_CR_BIT(cr0, CR0_TS); 93: pxor xmm0, xmm0)
    clts
    SET_CR_BIT(cr0, CR0_EM)
    FAULTS(NO_FPU, NO_CODE, fld1)
    RAISES(INVALID_OPCODE, NO_CODE, offset use_sse + 2, call use_sse)
    CLEAR_CR_BIT(cr0, CR0_EM)
    vzeroupper
    mov eax, 3
    xor ecx, ecx
    xor edx, edx
    xsetbv
    IS_INVALID(vzeroupper)
    call use_sse
    CLEAR_CR_BIT(cr4, CR4_OSFXSR)
    RAISES(INVALID_OPCODE, NO_CODE, offset use_sse + 2, call use_sse)
    DONE
use_sse:
    inc ebx
    pxor xmm0, xmm0
    ret

CASE_IN_EACH_RING(x87_exception_waits_for_the_next_instruction)
    fninit
    mov word ptr [FRAME(0)], 0x37b /* unmasks division by zero */
    fldcw [FRAME(0)]
    fld1
    fdiv dword ptr [FRAME(1)]
    inc ebx
    FAULTS(X87_ERROR, NO_CODE, fld1)
    FAULTS(X87_ERROR, NO_CODE, fwait)
    fnclex
    fwait
    DONE

CASE(simd_exception_leaves_its_destination)
    mov dword ptr [FRAME(0)], 0x1d80 /* unmasks division by zero */
    ldmxcsr [FRAME(0)]
    mov eax, 0x3f800000
    movd xmm0, eax
    pxor xmm1, xmm1
    FAULTS(SIMD_ERROR, NO_CODE, divss xmm0, xmm1)
    movd ebx, xmm0
    EXPECT(rbx, 0x3f800000)
    stmxcsr [FRAME(0)]
    EXPECT([FRAME(0)], 0x1d84)
    CLEAR_CR_BIT(cr4, CR4_OSXMMEXCPT)
    IS_INVALID(divss xmm0, xmm1)
    DONE

CASE(alignment_checks)
    SET_FLAGS(AC)
    mov eax, [FRAME(0) + 1]
    TO_USER
    FAULTS(ALIGNMENT, 0, mov eax, [FRAME(0) + 2])
    FAULTS(ALIGNMENT, 0, mov [FRAME(0) + 1], ax)
    FAULTS(ALIGNMENT, 0, add [FRAME(0) + 4], rax)
    FAULTS(ALIGNMENT, 0, fld qword ptr [FRAME(0) + 4])
    mov edi, FRAME(0) + 2
    mov ecx, 8
    FAULTS(ALIGNMENT, 0, rep stosd)
    mov [FRAME(0) + 1], al
    mov [FRAME(0) + 2], ax
    sub rsp, 4
    FAULTS(ALIGNMENT, 0, push rax)
    FAULTS(ALIGNMENT, 0, call 1f)
1:  add rsp, 4
    SET_FLAGS(0)
    mov eax, [FRAME(0) + 2]
    TO_KERNEL
    CLEAR_CR_BIT(cr0, CR0_AM)
    SET_FLAGS(AC)
    TO_USER
    mov eax, [FRAME(0) + 2]
    DONE

CASE(bad_gates)
    mov byte ptr [GATE(SOME_VECTOR) + GATE_TYPE], ABSENT_GATE
    FAULTS(NOT_PRESENT, IN_IDT(SOME_VECTOR), int SOME_VECTOR)
    mov byte ptr [GATE(SOME_VECTOR) + GATE_TYPE], 0x85 /* a task gate */
    FAULTS(PROTECTION, IN_IDT(SOME_VECTOR), int SOME_VECTOR)
    mov byte ptr [GATE(SOME_VECTOR) + GATE_TYPE], KERNEL_GATE
    mov word ptr [GATE(SOME_VECTOR) + GATE_SELECTOR], KERNEL_CS32
    FAULTS(PROTECTION, KERNEL_CS32, int SOME_VECTOR)
    mov word ptr [GATE(SOME_VECTOR) + GATE_SELECTOR], USER_CS
    FAULTS(PROTECTION, USER_CS & ~3, int SOME_VECTOR)
    mov word ptr [GATE(SOME_VECTOR) + GATE_SELECTOR], 0
    IS_REFUSED(int SOME_VECTOR)
    sidt [FRAME(0)]
    mov word ptr [FRAME(0)], SOME_VECTOR * 16 + 14
    lidt [FRAME(0)]
    FAULTS(PROTECTION, IN_IDT(SOME_VECTOR), int SOME_VECTOR)
    DONE

CASE(fault_while_delivering_a_benign_exception)
    mov byte ptr [GATE(INVALID_OPCODE) + GATE_TYPE], ABSENT_GATE
    FAULTS(NOT_PRESENT, IN_IDT(INVALID_OPCODE) | EXTERNAL, ud2)
    DONE

CASE(interrupt_stack_table)
    mov byte ptr [GATE(BREAKPOINT) + GATE_STACK], 1
    TRAPS(BREAKPOINT, int3)
    EXPECT([HANDLER_STACK], IST_STACK)
    EXPECT([SEEN_RSP], BOOT_STACK)
    mov byte ptr [GATE(BREAKPOINT) + GATE_STACK], 7
    mov qword ptr [TSS + TSS_IST1 + 6 * 8], FRAME(1) + 0x1f
    TO_USER
    TRAPS(BREAKPOINT, int3)
    EXPECT([HANDLER_STACK], FRAME(1) + 0x10)
    EXPECT([SEEN_RSP], USER_STACK)
    DONE

CASE(interrupt_stack_beyond_the_tss)
    mov word ptr [GDT + TSS_SELECTOR], TSS_IST1 + 6
    and byte ptr [GDT + TSS_SELECTOR + DESCRIPTOR_TYPE], ~2
    mov eax, TSS_SELECTOR
    ltr ax
    mov byte ptr [GATE(BREAKPOINT) + GATE_STACK], 1
    FAULTS(INVALID_TSS, TSS_SELECTOR, int3)
    DONE

CASE(double_fault_from_two_contributory_faults)
    mov byte ptr [GATE(DIVIDE_ERROR) + GATE_TYPE], ABSENT_GATE
    xor ebx, ebx
    FAULTS(DOUBLE_FAULT, 0, div ebx)
    DONE

CASE(double_fault_from_a_stack_overflow)
    mov byte ptr [GATE(DOUBLE_FAULT) + GATE_STACK], 1
    mov rsp, HOLE + PAGE
    FAULTS(DOUBLE_FAULT, 0, push rax)
    EXPECT([HANDLER_STACK], IST_STACK)
    EXPECT([SEEN_RSP], HOLE + PAGE)
    DONE

CASE(page_fault_after_a_contributory_fault_is_no_double_fault)
    mov byte ptr [GATE(PAGE_FAULT) + GATE_STACK], 1
    mov rsp, HOLE + PAGE
    xor ebx, ebx
    FAULTS(PAGE_FAULT, PF_WRITE, div ebx)
    EXPECT_BITS([SEEN_CR2], -PAGE, HOLE)
    DONE

CASE(triple_fault_from_an_empty_idt)
    out PORT_EXPECT_SHUTDOWN, al
    lidt [FRAME(0)]
    int3
    DONE

CASE(triple_fault_from_a_bad_stack)
    out PORT_EXPECT_SHUTDOWN, al
    mov rsp, NOT_CANONICAL + PAGE
    push rax
    DONE

CASE(triple_fault_from_a_root_table_outside_ram)
    out PORT_EXPECT_SHUTDOWN, al
    LOAD(cr3, 2 * RAM_SIZE)
    DONE

/* The flags of `first` are dead after the faulting instruction, and live at its fault. */
#define KEEPS_FLAGS(flags, first, ...) \
    CATCH(2f); mov eax, 0x7fffffff; first; __VA_ARGS__; xor ecx, ecx; UNREACHED; \
    2: EXPECT_BITS([SEEN_FLAGS], STATUS, flags)
#define OVERFLOWING add eax, 1
#define BORROWING cmp eax, -1
#define SHIFTING shl eax, 3
#define MULTIPLYING imul eax, eax

CASE_IN_EACH_RING(flags_are_precise_at_faults)
    mov ebx, HOLE
    REPEAT(2)
    KEEPS_FLAGS(OF | SF | AF | PF, OVERFLOWING, mov edx, [rbx])
    KEEPS_FLAGS(OF | SF | AF | PF, OVERFLOWING, sub [rbx], edx)
    KEEPS_FLAGS(OF | SF | AF | PF, OVERFLOWING, cmp edx, [rbx - 2])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, adc edx, [rbx])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, mov edx, [FRAME(2)]; test [rbx], edx)
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, push [rbx])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, call [rbx])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, ptest xmm0, [rbx])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, lock cmpxchg [rbx], edx)
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, jmp 1f; 1: or edx, [rbx])
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, jmp rbx)
    KEEPS_FLAGS(OF | SF | CF | PF, BORROWING, ud2)
    /* What the manual leaves undefined is 0. */
    KEEPS_FLAGS(SF | CF, SHIFTING, add edx, [rbx])
    KEEPS_FLAGS(OF | CF, MULTIPLYING, add edx, [rbx])
    KEEPS_FLAGS(OF | CF, MULTIPLYING, jmp 1f; 1: add edx, [rbx])
    END_REPEAT
    DONE

CASE_IN_EACH_RING(registers_are_precise_at_faults)
    CATCH(1f)
    .set value, 0
  .irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .set value, value + 0x111
    mov \register, value
    push \register
  .endr
    xchg [HOLE + r15 - value], r11
1:  .set value, 0
  .irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .set value, value + 0x111
    EXPECT(\register, value)
  .endr
    EXPECT(rsp, BOOT_STACK - 15 * 8)
    PAGE_FAULTS(PF_WRITE, HOLE, pop [HOLE])
    EXPECT(rsp, BOOT_STACK - 15 * 8)
    DONE
