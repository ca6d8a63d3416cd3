/* What advances the branch count. The test stops each of these programs at every position. */
#include "case.inc"

CASE(position_of_straight_code)
    MARK
    EXPECT_POSITION(0, 0)
    MARK
    inc ebx
    mov [FRAME(0)], ebx
    push rbx
    cld
    mov rax, cr2
    mov ecx, 1
    mov edi, FRAME(0)
    stosb
    fld1
    imul ebx, ebx
    shl ebx, 3
    EXPECT_POSITION(0, 11)
    DONE

CASE_IN_EACH_RING(position_across_pages_and_long_blocks)
    MARK
    jmp 1f
    .balign PAGE
    .skip PAGE - 2 * 70 - 1
1:  .rept 140
    inc ebx
    .endr
    EXPECT_POSITION(1, 140)
    DONE

CASE_IN_EACH_RING(position_of_near_branches)
    MARK
    xor eax, eax
    jz 1f
1:  jnz 1b
    jmp 2f
2:  call 5f
    mov ebx, offset 3f
    jmp rbx
3:  mov ecx, 3
4:  loop 4b
    jrcxz 6f
5:  ret
6:  nop
    EXPECT_POSITION(10, 1)
    MARK
    REPEAT(5)
    inc qword ptr [FRAME(0)]
    END_REPEAT
    EXPECT_POSITION(5, 0)
    DONE

CASE(position_of_far_branches)
    WRITE_MSR(MSR_STAR, (USER_CS32 << 48) | (KERNEL_CS << 32))
    WRITE_MSR(MSR_LSTAR, offset 2f)
    MARK
    push KERNEL_CS
    push offset 1f
    retfq
1:  TO_USER
    syscall
    EXPECT_POSITION(4, 0)
    DONE
2:  sysretq

#define HANDLE_AT(vector, label) \
    mov eax, offset label; mov [GATE(vector)], ax; shr eax, 16; mov [GATE(vector) + 6], ax

CASE(position_of_exceptions)
    HANDLE_AT(PAGE_FAULT, 1f)
    MARK
    nop
    call [HOLE]
1:  EXPECT_POSITION(1, 0)
    HANDLE_AT(BREAKPOINT, 2f)
    MARK
    int3
2:  EXPECT_POSITION(1, 0)
    /* The jump completes, and then the fetch faults. */
    HANDLE_AT(PAGE_FAULT, 3f)
    mov ebx, HOLE
    MARK
    jmp rbx
3:  EXPECT_POSITION(2, 0)
    HANDLE_AT(DEBUG, 4f)
    MARK
    SET_FLAGS(TF)
    jmp 4f
4:  EXPECT_POSITION(2, 0)
    /* Faults during delivery count nothing more. */
    HANDLE_AT(DOUBLE_FAULT, 5f)
    mov byte ptr [GATE(PAGE_FAULT) + GATE_TYPE], ABSENT_GATE
    MARK
    mov eax, [rbx]
5:  EXPECT_POSITION(1, 0)
    DONE

CASE(position_of_interrupts_and_hlt)
    HANDLE_AT(TIMER_VECTOR, 1f)
    SEND(PORT_INTERRUPT, TIMER_VECTOR)
    MARK
    sti
    nop
1:  EXPECT_POSITION(1, 0)
    HANDLE_AT(TIMER_VECTOR, 2f)
    SEND(PORT_TIMER, 100)
    MARK
    sti
    hlt
2:  EXPECT_POSITION(2, 0)
    DONE

#define CHUNKS(count, source, destination, elements, ...) \
    mov esi, source; mov edi, destination; mov ecx, elements; MARK; __VA_ARGS__; \
    EXPECT_POSITION(count, 0)

CASE_IN_EACH_RING(position_of_rep_chunks)
    CHUNKS(1, 0, FRAME(0), 0, rep stosb)
    CHUNKS(1, 0, FRAME(0), PAGE, rep stosb)
    CHUNKS(2, 0, FRAME(0), PAGE + 1, rep stosb)
    CHUNKS(3, 0, FRAME(1) - 12, 4, rep stosq)
    CHUNKS(3, FRAME(1) - 8, FRAME(4) - 16, 32, rep movsb)
    CHUNKS(2, FRAME(9) - 8, FRAME(10), 32, repe cmpsb)
    CHUNKS(1, FRAME(9) - 8, FRAME(10), 32, repne cmpsb)
    CHUNKS(1, 0, DEVICE, 4, rep stosd)
    std
    CHUNKS(2, 0, FRAME(1), 2, rep stosq)
    DONE

CASE_IN_EACH_RING(position_in_callbacks)
    REPEAT(2)
    MARK
    nop
    nop
    mov eax, [DEVICE]
    EXPECT_LATCHED(0, 2)
    MARK
    jmp 1f
1:  nop
    rdtsc
    EXPECT_LATCHED(1, 1)
    END_REPEAT
    DONE

CASE_IN_EACH_RING(position_of_patched_code)
    MARK
    mov byte ptr [1f], OPCODE_NOP
    mov qword ptr [WINDOW_PT], 0
    mov [FRAME(1) - 2], eax
1:  int3
    EXPECT_POSITION(0, 4)
    DONE
