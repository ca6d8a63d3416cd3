/* When interrupts and NMIs are taken. */
#include "case.inc"

#define DEVICE_VECTOR 0x90

CASE(interrupt_is_taken_at_the_next_instruction)
    sti
    mov eax, DEVICE_VECTOR
    TRAPS(DEVICE_VECTOR, out PORT_INTERRUPT, eax)
    EXPECT_BITS([SEEN_FLAGS], IF | RF, IF)
    TRAPS(DEVICE_VECTOR, mov [DEVICE + DEVICE_INTERRUPT], eax)
    TO_USER
    TRAPS(DEVICE_VECTOR, mov [DEVICE + DEVICE_INTERRUPT], eax)
    EXPECT([HANDLER_STACK], RING0_STACK)
    DONE

CASE(sti_delays_an_interrupt_by_one_instruction)
    ALLOW_EVENTS
    REPEAT(3)
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    sti
    nop
1:  nop
    cli
    EXPECT([SEEN_RIP], offset 1b)
    END_REPEAT
    EXPECT([SEEN_COUNT], 3)
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    sti
    cli
    EXPECT([SEEN_COUNT], 3)
    /* A second sti does not prolong the delay. */
    sti
    sti
2:  cli
    EXPECT([SEEN_RIP], offset 2b)
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    sti
    jmp 3f
    nop
3:  cli
    EXPECT([SEEN_RIP], offset 3b)
    DONE

CASE(shadow_ends_before_a_later_interrupt)
    ALLOW_EVENTS
    SEND(PORT_TIMER, 1)
    sti
    nop
    jmp 1f
1:  nop
    cli
    EXPECT([SEEN_RIP], offset 1b)
    SEND(PORT_TIMER, 1)
    sti
    jmp 2f
2:  nop
    EXPECT([SEEN_RIP], offset 2b)
    DONE

CASE(fault_in_the_shadow_ends_it)
    ALLOW_EVENTS
    mov byte ptr [GATE(BREAKPOINT) + GATE_TYPE], TRAP_GATE
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    sti
    int3
    EXPECT([LOGGED_VECTOR(0)], DEVICE_VECTOR)
    EXPECT([LOGGED_RIP(0)], STUBS + BREAKPOINT * 16)
    DONE

CASE(popf_and_iret_cast_no_shadow)
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    push IF
    TRAPS(DEVICE_VECTOR, popf)
    cli
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    push KERNEL_DS
    push BOOT_STACK
    push IF
    push KERNEL_CS
    push offset 94f
    TRAPS(DEVICE_VECTOR, iretq)
    DONE

CASE(mov_ss_delays_an_interrupt)
    ALLOW_EVENTS
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    mov eax, KERNEL_DS
    sti
    mov ss, eax
    nop
1:  nop
    EXPECT([SEEN_RIP], offset 1b)
    DONE

CASE(hlt_waits_for_an_interrupt)
    SEND(PORT_TIMER, 1000)
    TRAPS(TIMER_VECTOR, sti; hlt)
    cli
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    TRAPS(DEVICE_VECTOR, sti; hlt)
    DONE

CASE(interrupt_in_a_loop_of_one_block)
    sti
    CATCH(2f)
    xor ebx, ebx
    SEND(PORT_TIMER, 100)
1:  inc ebx
    jmp 1b
2:  EXPECT(rbx, 100)
    EXPECT_EVENT(TIMER_VECTOR, NO_CODE, offset 1b)
    DONE

CASE(interrupt_sees_flags_that_the_next_block_overwrites)
    sti
    CATCH(2f)
    mov ebx, 0x7fffffff
    SEND(PORT_TIMER, 20)
1:  xor ecx, ecx
    mov ecx, ebx
    add ecx, 1
    jmp 1b
2:  EXPECT_BITS([SEEN_FLAGS], STATUS, OF | SF | AF | PF)
    DONE

CASE(interrupt_between_the_chunks_of_a_rep)
    sti
    CATCH(2f)
    mov edi, FRAME(0) + 0x10
    mov ecx, 4 * PAGE
    SEND(PORT_TIMER, 2)
1:  rep stosb
2:  EXPECT([SEEN_RIP], offset 1b)
    EXPECT(rdi, FRAME(2))
    EXPECT(rcx, 2 * PAGE + 0x10)
    DONE

CASE(interrupt_through_an_absent_gate)
    mov byte ptr [GATE(DEVICE_VECTOR) + GATE_TYPE], ABSENT_GATE
    sti
    mov eax, DEVICE_VECTOR
    RAISES(NOT_PRESENT, IN_IDT(DEVICE_VECTOR) | EXTERNAL, offset 94b, out PORT_INTERRUPT, eax)
    DONE

CASE_IN_EACH_RING(nmi_ignores_the_interrupt_flag)
    TRAPS(NMI, out PORT_NMI, al)
    TRAPS(NMI, out PORT_NMI, al)
    DONE

CASE(nmi_waits_for_iret_and_comes_before_an_interrupt)
    ALLOW_EVENTS
    mov ebx, [GATE(NMI)]
    mov ebp, [GATE(NMI) + 4]
    mov eax, offset 2f
    mov [GATE(NMI)], ax
    shr eax, 16
    mov [GATE(NMI) + 6], ax
    sti
    out PORT_NMI, al
1:  EXPECT([SEEN_COUNT], 2)
    EXPECT([LOGGED_VECTOR(0)], NMI)
    EXPECT([LOGGED_RIP(0)], offset 1b)
    EXPECT([LOGGED_VECTOR(1)], DEVICE_VECTOR)
    DONE
2:  mov [GATE(NMI)], ebx
    mov [GATE(NMI) + 4], ebp
    out PORT_NMI, al
    out PORT_NMI, al
    SEND(PORT_INTERRUPT, DEVICE_VECTOR)
    EXPECT([SEEN_COUNT], 0)
    iretq
