/* Single-stepping and the debug registers, as a debugger in the guest uses them. */
#include "case.inc"

CASE(trap_flag_steps)
    ALLOW_EVENTS
    SET_FLAGS(TF)
    nop
1:  mov [FRAME(0)], eax
2:  jmp 3f
    nop
3:  cld
4:  push 0
5:  popf
6:  nop
    EXPECT([SEEN_COUNT], 6)
  .irp step, 1, 2, 3, 4, 5, 6
    EXPECT([LOGGED_RIP(\step - 1)], offset \step\()b)
  .endr
    EXPECT([SEEN_DR6], DR6_CLEAR | DR6_BS)
    EXPECT_BITS([HANDLER_FLAGS], TF, 0)
    DONE

CASE(trap_flag_over_code_that_already_ran)
    ALLOW_EVENTS
    xor ebx, ebx
    REPEAT(4)
    push rbx
    popf
    inc ecx
    inc ecx
    SET_FLAGS(0)
    xor ebx, TF
    END_REPEAT
    EXPECT([SEEN_COUNT], 2 * 4)
    DONE

CASE(trap_flag_steps_each_element_of_a_rep)
    ALLOW_EVENTS
    mov edi, FRAME(0)
    mov ecx, 3
    SET_FLAGS(TF)
1:  rep stosb
2:  SET_FLAGS(0)
    EXPECT([LOGGED_RIP(0)], offset 1b)
    EXPECT([LOGGED_RIP(1)], offset 1b)
    EXPECT([LOGGED_RIP(2)], offset 2b)
    DONE

CASE(trap_flag_and_events)
    IS_INVALID(SET_FLAGS(TF); 93: ud2)
    EXPECT_BITS([SEEN_FLAGS], TF, TF)
    EXPECT([SEEN_COUNT], 1)
    /* int clears TF, so no step is reported before its handler. */
    TRAPS(BREAKPOINT, SET_FLAGS(TF); int3)
    EXPECT([SEEN_COUNT], 2)
    /* mov ss puts its trap off by an instruction. */
    mov eax, KERNEL_DS
    TRAPS(DEBUG, SET_FLAGS(TF); mov ss, eax; nop)
    /* sti does not. */
    TRAPS(DEBUG, SET_FLAGS(TF); sti)
    /* The trap comes before an interrupt. */
    ALLOW_EVENTS
    mov dword ptr [SEEN_COUNT], 0
    mov eax, TIMER_VECTOR
    SET_FLAGS(TF | IF)
    out PORT_INTERRUPT, eax
    SET_FLAGS(0)
    EXPECT([LOGGED_VECTOR(0)], DEBUG)
    EXPECT([LOGGED_VECTOR(1)], TIMER_VECTOR)
    DONE

/* Linux masks TF on entry, and would crash on a trap before it has left the user's stack. */
CASE(trap_flag_and_syscall)
    WRITE_MSR(MSR_STAR, (USER_CS32 << 48) | (KERNEL_CS << 32))
    WRITE_MSR(MSR_LSTAR, offset 1f)
    WRITE_MSR(MSR_FMASK, TF)
    TO_USER
    SET_FLAGS(TF)
    syscall
1:  EXPECT_BITS(r11, TF, TF)
    /* sysret, unlike iret, traps at once on the TF that it loads. */
    mov ecx, offset 94f
    TRAPS(DEBUG, sysretq)
    EXPECT([SEEN_CS], USER_CS)
    DONE

CASE(instruction_breakpoint)
    ALLOW_EVENTS
    xor ebx, ebx
    call 2f
    call 2f
    LOAD(dr2, offset 3f)
    LOAD(dr7, DR7_ENABLE(2, ON_EXECUTE))
    REPEAT(3)
    call 2f
    END_REPEAT
    EXPECT([SEEN_COUNT], 3)
    EXPECT_EVENT(DEBUG, NO_CODE, offset 3f)
    EXPECT([SEEN_DR6], DR6_CLEAR | 4)
    EXPECT_BITS([SEEN_FLAGS], RF, 0)
    EXPECT(rbx, 2 * 5)
    LOAD(dr7, 0)
    call 2f
    EXPECT([SEEN_COUNT], 3)
    DONE
2:  inc ebx
3:  inc ebx
    ret

CASE(instruction_breakpoint_on_a_rep_fires_once)
    ALLOW_EVENTS
    LOAD(dr0, offset 1f)
    LOAD(dr7, DR7_ENABLE(0, ON_EXECUTE))
    mov edi, FRAME(0)
    mov ecx, 3 * PAGE
1:  rep stosb
    EXPECT([SEEN_COUNT], 1)
    DONE

CASE(resume_flag_lasts_one_instruction)
    ALLOW_EVENTS
    LOAD(dr0, offset 1f)
    LOAD(dr1, offset 2f)
    LOAD(dr7, DR7_ENABLE(0, ON_EXECUTE) | DR7_ENABLE(1, ON_EXECUTE))
1:  nop
2:  nop
    EXPECT([SEEN_COUNT], 2)
    LOAD(dr7, 0)
    push KERNEL_DS
    push BOOT_STACK
    push RF
    push KERNEL_CS
    push offset 3f
    iretq
3:  nop
    int3
    EXPECT_BITS([SEEN_FLAGS], RF, 0)
    DONE

CASE(data_breakpoints)
    mov [FRAME(0)], eax
    LOAD(dr0, FRAME(0) + 8)
    LOAD(dr3, FRAME(1))
    LOAD(dr7, DR7_ENABLE(0, ON_WRITE | OF_4_BYTES) | DR7_ENABLE(3, ON_ACCESS | OF_8_BYTES))
    mov [FRAME(0)], rax
    mov [FRAME(0) + 12], eax
    mov eax, [FRAME(0) + 8]
    TRAPS(DEBUG, mov byte ptr [FRAME(0) + 11], 7)
    EXPECT([SEEN_DR6], DR6_CLEAR | 1)
    EXPECT_BITS([FRAME(0) + 8], 0xff000000, 0x07000000)
    TRAPS(DEBUG, vmovdqu [FRAME(0)], ymm0)
    TRAPS(DEBUG, mov al, [FRAME(1) + 7])
    EXPECT([SEEN_DR6], DR6_CLEAR | 8)
    TRAPS(DEBUG, mov eax, [FRAME(1) - 3])
    mov edi, FRAME(0)
    mov ecx, 12
    TRAPS(DEBUG, rep stosb)
    TRAPS(DEBUG, SET_FLAGS(TF); inc dword ptr [FRAME(0) + 8])
    EXPECT([SEEN_DR6], DR6_CLEAR | DR6_BS | 1)
    mov qword ptr [SEEN_COUNT], 0
    /* An instruction that faults takes no trap for what it touched first. */
    mov esi, FRAME(1)
    mov edi, HOLE
    PAGE_FAULTS(PF_WRITE, HOLE, movsb)
    EXPECT([SEEN_COUNT], 1)
    DONE

CASE(data_breakpoint_on_the_stack)
    mov byte ptr [GATE(DEBUG) + GATE_STACK], 1
    LOAD(dr1, BOOT_STACK - 8)
    LOAD(dr7, DR7_ENABLE(1, ON_WRITE | OF_8_BYTES))
    TRAPS(DEBUG, push rax)
    pop rax
    RAISES(DEBUG, NO_CODE, offset 1f, call 1f)
1:  DONE

CASE(debug_register_values)
    EXPECT(dr6, DR6_CLEAR)
    EXPECT(dr7, 0x400)
    LOAD(dr6, 0)
    EXPECT(dr4, DR6_CLEAR)
    mov rax, 1 << 32
    IS_REFUSED(mov dr7, rax)
    SET_CR_BIT(cr4, CR4_DE)
    IS_INVALID(mov rax, dr5)
    LOAD(dr7, DR7_GD)
    FAULTS(DEBUG, NO_CODE, mov rax, dr0)
    EXPECT([SEEN_DR6], DR6_CLEAR | DR6_BD)
    EXPECT(dr7, 0x400)
    DONE
