/* Accesses that lie close together, and which the CPU may therefore look up only once. */
#include "case.inc"

    CODE64

/* Makes each of the first quadwords of FRAME(0) hold its own offset. */
number_quadwords:
    xor eax, eax
1:  mov [FRAME(0) + rax], rax
    add eax, 8
    cmp eax, PAGE
    jne 1b
    ret

CASE(more_bases_than_can_be_remembered)
    call number_quadwords
    REPEAT(3)
    .set distance, 0
    .irp base, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r11, r12
    mov \base, FRAME(0) + distance
    .set distance, distance + 256
    .endr
    xor eax, eax
    jmp 1f
1:  .irp field, 0, 8
    .irp base, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r11, r12
    add rax, [\base + \field]
    .endr
    .endr
    EXPECT(rax, 2 * 45 * 256 + 10 * 8)
    END_REPEAT
    DONE

CASE(copies_of_a_pointer_move_on_their_own)
    call number_quadwords
    REPEAT(3)
    mov rbx, r15
    mov rax, [rbx]
    lea rcx, [rbx + 16]
    mov r9, rcx
    add rbx, 8
    inc r9
    mov rdx, [rbx]
    mov rsi, [rcx + 8]
    mov rdi, [r9 + 31]
    xchg rbx, rcx
    mov rbp, [rbx]
    EXPECT(rdx, 8)
    EXPECT(rsi, 24)
    EXPECT(rdi, 48)
    EXPECT(rbp, 16)
    END_REPEAT
    DONE

CASE(narrow_copy_of_a_pointer_is_another_pointer)
    mov qword ptr [FRAME(SPARE(0) / PAGE)], 1
    mov qword ptr [SPARE(0)], 2
    REPEAT(3)
    lea rbx, [r15 + SPARE(0)]
    mov rax, [rbx]
    mov ecx, ebx
    lea edx, [rbx]
    lea rbp, [ebx]
    mov rcx, [rcx]
    add rcx, [rdx]
    add rcx, [rbp]
    EXPECT(rax, 1)
    EXPECT(rcx, 6)
    END_REPEAT
    DONE

CASE(index_moves_between_accesses)
    call number_quadwords
    REPEAT(3)
    mov ecx, 2
    mov edx, 5
    mov rax, [r15 + rcx * 8]
    add rcx, 1
    mov rbx, [r15 + rcx * 8]
    mov rsi, [r15 + rcx * 4 + 4]
    mov rdi, [r15 + rdx * 8]
    shl rcx, 1
    mov rbp, [r15 + rcx * 8]
    EXPECT(rax, 16)
    EXPECT(rbx, 24)
    EXPECT(rsi, 16)
    EXPECT(rdi, 40)
    EXPECT(rbp, 48)
    END_REPEAT
    DONE

CASE(misaligned_vector_after_other_accesses)
    REPEAT(3)
    mov qword ptr [r15 + 8], 0
    lea rbx, [r15 + 8]
    CATCH(2f)
    mov [rbx], r13
1:  movaps xmm0, [rbx + 16]
    UNREACHED
2:  EXPECT_EVENT(PROTECTION, 0, offset 1b)
    EXPECT([r15 + 8], r13)
    END_REPEAT
    DONE

CASE(misaligned_vector_after_an_aligned_one)
    REPEAT(3)
    CATCH(2f)
    movaps xmm0, [r15]
1:  movaps xmm0, [r15 + 24]
    UNREACHED
2:  EXPECT_EVENT(PROTECTION, 0, offset 1b)
    CATCH(4f)
    vmovaps xmm0, [r15]
3:  vmovaps ymm0, [r15 + 16]
    UNREACHED
4:  EXPECT_EVENT(PROTECTION, 0, offset 3b)
    END_REPEAT
    DONE

CASE(aligned_vector_after_a_smaller_access)
    call number_quadwords
    REPEAT(3)
    mov rbx, [r15 + 24]
    movaps xmm0, [r15 + 48]
    movq rcx, xmm0
    EXPECT(rbx, 24)
    EXPECT(rcx, 48)
    END_REPEAT
    DONE

/* Two ways into the same accesses, which cross a page in every other turn. */
CASE_IN_EACH_WINDOW(position_and_flags_after_accesses_that_cross_a_page)
    mov qword ptr [WINDOW_PTE(1)], FRAME(5) | OPEN
    mov qword ptr [FRAME(0) + PAGE - 16], 1
    mov qword ptr [FRAME(0) + PAGE - 8], 2
    mov qword ptr [FRAME(5)], 3
    REPEAT(12)
    mov ecx, r13d
    and ecx, 1
    lea rbx, [r15 + rcx * 8 + PAGE - 16]
    mov ebp, r13d
    and ebp, 2
    MARK
    cmp ebp, 1
    jc 1f
    nop
    nop
1:  mov rsi, [rbx]
    mov rdi, [rbx + 8]
    setc dl
    out PORT_LATCH, al
    add ebp, 3
    EXPECT_LATCHED(1, rbp)
    inc ecx
    EXPECT(rsi, rcx)
    inc ecx
    EXPECT(rdi, rcx)
    cmp ebp, 3
    sete cl
    EXPECT_BITS(rdx, 0xff, rcx)
    END_REPEAT
    DONE

CASE(second_page_of_nearby_stores_is_unmapped_later)
    lea rbx, [r15 + PAGE - 8]
    mov edx, 3
    CATCH(3f)
1:  mov [rbx], rdx
2:  mov [rbx + 8], rdx
    dec edx
    jg 1b
    mov qword ptr [WINDOW_PTE(1)], 0
    jz 1b
    UNREACHED
3:  EXPECT_EVENT(PAGE_FAULT, PF_WRITE, offset 2b)
    EXPECT([rbx], 0)
    EXPECT([FRAME(1)], 1)
    DONE
