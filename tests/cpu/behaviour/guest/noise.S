/*
 * Random instructions in user mode. Nothing predicts their results, but every way of running them
 * must give the same. Each event ends a round, and the next starts elsewhere with the same state.
 */
#include "case.inc"

#define ROUNDS 400
#define ROUND_BRANCHES 40
#define ENTRY_STRIDE 0x95
#define TSS_BITMAP_OFFSET 102

#define ROUND SPARE(0)
#define USER_CODE_SELECTOR (SPARE(0) + 8)

    CODE64
noise:
    /* User mode keeps only the frames. */
    mov word ptr [TSS + TSS_BITMAP_OFFSET], 0xffff
    mov ebx, LOW_PT
1:  lea eax, [rbx - LOW_PTE(FRAME(0))]
    cmp eax, FRAME_COUNT * 8
    jb 2f
    and byte ptr [rbx], ~USER
2:  add ebx, 8
    cmp ebx, LOW_PTE(RAM_SIZE)
    jne 1b

    mov ebx, IDT
    mov eax, offset end_round
    rorx ecx, eax, 16
3:  mov [rbx], ax
    mov [rbx + 6], cx
    mov byte ptr [rbx + GATE_STACK], 1
    add ebx, 16
    cmp ebx, GATE(256)
    jne 3b
    int3

end_round:
    inc dword ptr [ROUND]
    cmp dword ptr [ROUND], ROUNDS
    je 2f
    /* An unmasked exception, or a full x87 stack, would otherwise last for good. */
    test byte ptr [ROUND], 3
    jnz 1f
    fninit
1:  xchg eax, ebx
    LOAD(ds, USER_DS)
    mov es, eax
    SEND(PORT_TIMER, ROUND_BRANCHES)
    xchg eax, ebx

    mov rbx, [IST_STACK - 24]
    and ebx, STATUS | DF
    or ebx, IF
    imul ebp, [ROUND], ENTRY_STRIDE
    and ebp, NOISE_SIZE - 1
    add ebp, FRAMES
    push USER_DS
    push FRAME(6) + 16
    push rbx
    push [USER_CODE_SELECTOR]
    push rbp
    /* Operands cross pages at rbx, and land in the code at rbp. */
    mov ebx, FRAME(4)
    mov esi, FRAME(4) - 8
    mov edi, FRAME(9) - 8
    iretq
2:  DONE

#define NOISE(name, port, selector, seed) \
    CASE(name); mov qword ptr [USER_CODE_SELECTOR], selector; SEND(port, seed); jmp noise

NOISE(noise_1, PORT_NOISE, USER_CS, 1)
NOISE(noise_2, PORT_NOISE, USER_CS, 2)
NOISE(noise_3, PORT_NOISE, USER_CS, 3)
NOISE(noise_32bit_1, PORT_NOISE_32BIT, USER_CS32, 4)
NOISE(noise_32bit_2, PORT_NOISE_32BIT, USER_CS32, 5)
