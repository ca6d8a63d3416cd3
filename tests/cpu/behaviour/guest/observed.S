/* Programs that test_observers.c puts its marks on. */
#include "case.inc"

/* Each round calls a function at the start of the window, whose second instruction is at 2. */
CASE(calls_in_the_window)
    PLACE(FRAME(0), 1f, 2f)
    xor ebx, ebx
    REPEAT(10)
    call r15
    END_REPEAT
    EXPECT(rbx, 20)
    DONE
1:  inc ebx
    inc ebx
    ret
2:

/* rbx numbers the accesses. */
CASE(accesses_to_the_second_frame)
    mov [FRAME(1) + 0x100], eax
    mov ebx, 1
    mov [FRAME(1) + 8], eax
    mov ebx, 2
    mov rax, [FRAME(1) + 4]
    mov ebx, 3
    mov [FRAME(1) + 12], eax
    mov [r15 + PAGE + 8], eax
    mov ebx, 4
    inc word ptr [FRAME(1) + 10]
    mov ebx, 5
    mov edi, FRAME(1) - 8
    mov ecx, 32
    rep stosb
    mov ebx, 6
    mov edi, FRAME(1)
    mov ecx, 32
    repne scasb
    mov esi, FRAME(1) + 8
    mov edi, HOLE
    PAGE_FAULTS(PF_WRITE, HOLE, movsb)
    DONE

CASE(window_of_nops)
    mov edi, FRAME(0)
    mov eax, OPCODE_NOP
    mov ecx, PAGE
    rep stosb
    mov edi, WINDOW_PT
    mov eax, FRAME(0) | OPEN | ACCESSED
    mov ecx, PAGE / 8
    rep stosq
    mov edi, WINDOW_PD
    mov eax, WINDOW_PT | OPEN
    mov ecx, PAGE / 8
    rep stosq
    DONE
    jmp r15
