/* Ring 3, and the ways into and out of it. */
#include "case.inc"

#define EXPECT_SEGMENT(register, selector) mov eax, register; EXPECT(rax, selector)
#define STAR ((USER_CS32 << 48) | (KERNEL_CS << 32))

CASE(event_in_user_mode_switches_stacks)
    TO_USER
    EXPECT_SEGMENT(cs, USER_CS)
    /* The kernel's data segments do not survive the return. */
    EXPECT_SEGMENT(ds, 0)
    IS_INVALID(ud2)
    EXPECT([SEEN_CS], USER_CS)
    EXPECT([SEEN_SS], USER_DS)
    EXPECT([SEEN_RSP], USER_STACK)
    EXPECT([HANDLER_STACK], RING0_STACK)
    EXPECT([HANDLER_SS], 0)
    DONE

CASE(privileged_instructions)
    mov ebx, FRAME(0)
    xor ecx, ecx
    TO_USER
  .irp instruction, hlt, cli, sti, clts, swapgs, rdmsr, wrmsr, rdpmc, xsetbv, invd, wbinvd
    IS_REFUSED(\instruction)
  .endr
  .irp instruction, lgdt, lidt, lldt, ltr, lmsw, invlpg
    IS_REFUSED(\instruction [rbx])
  .endr
    IS_REFUSED(sysretq)
    IS_REFUSED(sysexitd)
    IS_REFUSED(mov rax, cr3)
    IS_REFUSED(mov cr8, rcx)
    IS_REFUSED(mov rax, dr7)
    IS_INVALID(stac)
    IS_INVALID(clac)
    FAULTS(PROTECTION, IN_IDT(PAGE_FAULT), int PAGE_FAULT)
    TRAPS(BREAKPOINT, int3)
    TRAPS(DEBUG, int1)
    DONE

CASE(one_function_in_both_rings)
    and byte ptr [WINDOW_PT], ~USER
    REPEAT(2)
    call 1f
    TO_USER
    RAISES(PAGE_FAULT, PF_PRESENT | PF_USER, offset 1f, call 1f)
    TO_KERNEL
    END_REPEAT
    DONE
1:  mov eax, [r15]
    ret

CASE(umip_and_tsd)
    TO_USER
    sidt [FRAME(0)]
    EXPECT([FRAME(0) + 2], IDT)
    str eax
    EXPECT(rax, TSS_SELECTOR)
    rdtsc
    TO_KERNEL
    SET_CR_BIT(cr4, CR4_UMIP)
    SET_CR_BIT(cr4, CR4_TSD)
    TO_USER
  .irp instruction, sgdt, sidt, sldt, str, smsw
    IS_REFUSED(\instruction [FRAME(0)])
  .endr
    IS_REFUSED(rdtsc)
    IS_REFUSED(rdtscp)
    DONE

CASE(io_permissions)
    TO_USER
    in al, DENIED_PORT - 1
    IS_REFUSED(in ax, DENIED_PORT - 1)
    IS_REFUSED(out DENIED_PORT, al)
    mov edx, 0x8000
    mov esi, FRAME(0)
    IS_REFUSED(outsb)
    SET_FLAGS(IOPL3 | IF | CF)
    EXPECT_FLAGS(IOPL3 | IF | CF, CF)
    TO_KERNEL
    SET_FLAGS(IOPL3)
    TO_USER
    outsb
    SET_FLAGS(IF)
    EXPECT_FLAGS(IOPL3 | IF, IOPL3 | IF)
    cli
    DONE

CASE(syscall_and_sysret)
    WRITE_MSR(MSR_STAR, STAR)
    WRITE_MSR(MSR_LSTAR, offset 2f)
    WRITE_MSR(MSR_FMASK, IF | DF | CF)
    sti
    TO_USER
    REPEAT(3)
    SET_FLAGS(DF | CF | ZF)
    syscall
1:  EXPECT_FLAGS(-1, 2 | IF | DF | CF | ZF)
    EXPECT_SEGMENT(cs, USER_CS)
    EXPECT_SEGMENT(ss, USER_DS)
    END_REPEAT
    IS_REFUSED(hlt)
    DONE
2:  EXPECT_FLAGS(-1, 2 | ZF)
    EXPECT(rcx, offset 1b)
    EXPECT(r11, 2 | IF | DF | CF | ZF)
    EXPECT(rsp, USER_STACK)
    EXPECT_SEGMENT(cs, KERNEL_CS)
    EXPECT_SEGMENT(ss, KERNEL_DS)
    mov rax, cr3
    sysretq

CASE(sysret_edges)
    WRITE_MSR(MSR_STAR, STAR)
    mov rcx, NOT_CANONICAL
    IS_REFUSED(sysretq)
    EXPECT([SEEN_CS], KERNEL_CS)
    WRITE_MSR(MSR_EFER, EFER_LME)
    IS_INVALID(syscall)
    WRITE_MSR(MSR_EFER, EFER_LME | EFER_SCE)
    LOAD(ds, USER_DS)
    mov ecx, offset 1f
    xor r11d, r11d
    sysretd
    CODE32
1:  mov eax, cs
    EXPECT(eax, USER_CS32)
    IS_INVALID(syscall)
    DONE

CASE(sysenter_and_sysexit)
    IS_REFUSED(sysenter)
    WRITE_MSR(MSR_SYSENTER_CS, KERNEL_CS)
    WRITE_MSR(MSR_SYSENTER_ESP, RING0_STACK - 0x100)
    WRITE_MSR(MSR_SYSENTER_EIP, offset 1f)
    sti
    TO_USER32
    sysenter
    CODE64
1:  EXPECT(rsp, RING0_STACK - 0x100)
    EXPECT_FLAGS(IF, 0)
    EXPECT_SEGMENT(cs, KERNEL_CS)
    EXPECT_SEGMENT(ss, KERNEL_DS)
    mov ecx, USER_STACK - 8
    mov edx, offset 2f
    sysexitd
    CODE32
2:  EXPECT(esp, USER_STACK - 8)
    mov eax, cs
    EXPECT(eax, USER_CS32)
    mov eax, ss
    EXPECT(eax, USER_DS)
    DONE

#define IRET_FAULTS(vector, error, code, stack, address) \
    push stack; push USER_STACK; pushfq; push code; mov rax, address; push rax; \
    FAULTS(vector, error, iretq); EXPECT(rsp, BOOT_STACK - 40); add rsp, 40

CASE(iret_checks_its_frame)
    IRET_FAULTS(PROTECTION, 0, USER_CS, USER_DS, NOT_CANONICAL)
    IRET_FAULTS(PROTECTION, 0, 0, USER_DS, 0)
    IRET_FAULTS(PROTECTION, 0, USER_CS, 3, 0)
    IRET_FAULTS(PROTECTION, KERNEL_DS, USER_CS, KERNEL_DS, 0)
    IRET_FAULTS(PROTECTION, KERNEL_DS, KERNEL_DS, KERNEL_DS, 0)
    IRET_FAULTS(PROTECTION, KERNEL_CS, KERNEL_CS | 3, USER_DS, 0)
    IRET_FAULTS(PROTECTION, 0x1000, 0x1003, USER_DS, 0)
    LOAD([GDT + SPARE_SELECTOR], 0x00cf73000000ffff) /* user data, not present */
    IRET_FAULTS(STACK_FAULT, SPARE_SELECTOR, USER_CS, SPARE_SELECTOR | 3, 0)
    SET_FLAGS(NT)
    IRET_FAULTS(PROTECTION, 0, KERNEL_CS, KERNEL_DS, 0)
    SET_FLAGS(0)
    TO_USER
    FAULTS(PROTECTION, KERNEL_CS, push KERNEL_DS; push 0; push 0; push KERNEL_CS; push 0; 93: iretq)
    DONE

CASE(far_return_to_user_mode)
    push USER_DS
    push USER_STACK
    push 0
    push USER_CS
    push offset 1f
    retfq 8
1:  EXPECT(rsp, USER_STACK + 8)
    EXPECT_SEGMENT(ss, USER_DS)
    mov word ptr [FRAME(0) + 4], KERNEL_CS
    FAULTS(PROTECTION, KERNEL_CS, jmp fword ptr [FRAME(0)])
    DONE

CASE(ring_1_has_only_the_privileges_of_its_iopl)
    PUT_DESCRIPTOR(0x00afbb000000ffff)
    LOAD([GDT + SPARE_SELECTOR + 8], 0x00cfb3000000ffff)
    IRET_TO(SPARE_SELECTOR + 1, SPARE_SELECTOR + 9, USER_STACK, 1f)
1:  IS_REFUSED(cli)
    IS_REFUSED(sti)
    IS_INVALID(stac)
    IS_INVALID(clac)
    DONE
