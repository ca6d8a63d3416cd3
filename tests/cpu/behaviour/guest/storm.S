/*
 * Random edits of page tables and code, checked against a walk that the guest does for itself.
 *
 * Every frame is at once a table of any level (its first and last two entries), data and code, so tables alias
 * each other, map themselves and are written through the mappings that they make.
 */
#include "case.inc"

#define ROUNDS 1500
#define POOL 8          /* frames */
#define FUNCTION 0x800  /* in each frame; its immediate is the frame's data */
#define OTHER_ROOT SPARE(0)
#define ROOT SPARE(2) /* a copy of CR3 */
#define ADDRESS_MASK 0xff000

#define seed r12
#define entries SPARE(1) /* the addresses of the four entries of the last walk */

    CODE64

/* Returns a random eax. */
random:
    mov rax, 6364136223846793005
    imul seed, rax
    inc seed
    rorx rax, seed, 32
    mov eax, eax
    ret

/* Returns in rdx an entry for a random frame, usually with every right. */
random_entry:
    call random
    mov edx, eax
    and edx, (POOL - 1) * PAGE | ACCESSED | DIRTY
    add edx, FRAMES | OPEN
    test eax, 0x0f0000
    jnz 1f
    and edx, ~WRITABLE
1:  test eax, 0x1f00000
    jnz 2f
    and edx, ~PRESENT
2:  ret

/* Returns in rbx a random page of any window. User mode has one, since the others end kvm. */
random_page:
    call random
    mov rbx, (1 << 12) | (1 << 21) | (1 << 30)
    pdep rbx, rax, rbx
    mov rcx, LOWER_WINDOW
    mov rdx, UPPER_WINDOW
    test al, 8
    cmovz rcx, rdx
    mov rdx, TOP_WINDOW
    test al, 0x30
    cmovz rcx, rdx
    mov rdx, LOWER_WINDOW
    mov eax, cs
    cmp eax, USER_CS
    cmove rcx, rdx
    add rbx, rcx
    ret

/* Walks to rbx. Returns its frame in rsi, and in edi the rights that all levels give. */
walk:
    mov esi, [ROOT]
    mov edi, PRESENT | WRITABLE
    .set level, 0
  .irp shift, 39, 30, 21, 12
    rorx rax, rbx, \shift
    and eax, 511
    lea rax, [rsi + rax * 8]
    mov [entries + level * 8], rax
    mov esi, [rax]
    and edi, esi
    and esi, ADDRESS_MASK
    .set level, level + 1
  .endr
    ret

/* The entries of the last walk must all be accessed, and the last must have the bits in edx. */
check_bits:
    mov ecx, ACCESSED
  .irp level, 0, 1, 2, 3
    mov rax, [entries + \level * 8]
    and ecx, [rax]
  .endr
    EXPECT(rcx, ACCESSED)
    mov eax, [rax]
    and eax, edx
    EXPECT(rax, rdx)
    ret

read_page:
    test edi, PRESENT
    jz 1f
    mov ecx, [rbx + FUNCTION + 1]
    mov edx, [rsi + FUNCTION + 1]
    EXPECT(rcx, rdx)
    xor edx, edx
    jmp check_bits
1:  PAGE_FAULTS(0, rbx, mov eax, [rbx])
    ret

run_page:
    add rbx, FUNCTION
    test edi, PRESENT
    jz 1f
    call rbx
    mov edx, [rsi + FUNCTION + 1]
    EXPECT(rax, rdx)
    xor edx, edx
    jmp check_bits
1:  FETCH_FAULTS(0, rbx, jmp rbx)
    ret

write_page:
    cmp edi, PRESENT | WRITABLE
    jne 1f
    mov [rbx + FUNCTION + 1], r13d
    mov edx, [rsi + FUNCTION + 1]
    EXPECT(rdx, r13)
    mov edx, DIRTY
    jmp check_bits
1:  and edi, PRESENT
    or edi, PF_WRITE
    PAGE_FAULTS(rdi, rbx, mov [rbx], eax)
    ret

edit_through_the_window:
    cmp edi, PRESENT | WRITABLE
    jne 1f
    call random_entry
    and eax, 8
    mov [rbx + rax], rdx
    EXPECT([rsi + rax], rdx)
1:  ret

/* Returns in rbp one of the entries of the last walk. */
pick_entry:
    call random
    and eax, 3
    mov rbp, [entries + rax * 8]
    ret

edit_entry:
    call pick_entry
    call random_entry
    mov [rbp], rdx
    ret

edit_entry_by_dma:
    call pick_entry
    call random_entry
    mov [SCRATCH], rdx
    PREPARE_DMA(rbp, SCRATCH, 8)
    out PORT_DMA, al
    ret

clear_bits:
    call pick_entry
    call random
    and eax, ACCESSED | DIRTY
    not eax
    and [rbp], al
    ret

patch_directly:
    mov [rsi + FUNCTION + 1], r13d
    ret

switch_root:
    pop rbp
    mov ebx, cs
    mov esi, ss
    TO_KERNEL
    xor dword ptr [ROOT], PAGE_TABLE_ROOT ^ OTHER_ROOT
    LOAD(cr3, [ROOT])
    IRET_TO(rbx, rsi, BOOT_STACK, 1f)
1:  jmp rbp

    .balign 8
actions:
  .rept 8
    .quad read_page, run_page, write_page
  .endr
    .quad edit_through_the_window, edit_entry, edit_entry_by_dma, clear_bits, clear_bits
    .quad patch_directly, switch_root, switch_root
#define ACTION_COUNT 32

storm:
    mov dword ptr [ROOT], PAGE_TABLE_ROOT
    mov ebp, FRAME(0)
1:  PUT_FUNCTION(rbp + FUNCTION, ebp)
  .irp slot, 0, 8, (PAGE - 16), (PAGE - 8)
    call random_entry
    mov [rbp + \slot], rdx
  .endr
    add ebp, PAGE
    cmp ebp, FRAME(POOL)
    jne 1b
    mov qword ptr [OTHER_ROOT], LOW_PDPT | OPEN
  .irp root, PAGE_TABLE_ROOT, OTHER_ROOT
    call random_entry
    mov [\root + ROOT_SLOT(LOWER_WINDOW) * 8], rdx
    mov qword ptr [\root + ROOT_SLOT(UPPER_WINDOW) * 8], FRAME(0) | OPEN
    mov qword ptr [\root + ROOT_SLOT(TOP_WINDOW) * 8], FRAME(1) | OPEN
  .endr

    REPEAT(ROUNDS)
    call random_page
    call walk
    call random
    and eax, ACTION_COUNT - 1
    call [actions + rax * 8]
    END_REPEAT
    DONE

CASE_IN_EACH_RING(storm_1)
    mov seed, 1
    jmp storm

CASE(storm_2)
    mov seed, 2
    jmp storm
