/* What translated code jumps to inside the VM. Each keeps the guest's registers and flags. */
#include "machine/kvm/layout.h"

#define FRAME(field) [rip + .Lstart - KVM_FRAME_SIZE + KVM_FRAME_##field]

    .intel_syntax noprefix
    .section .rodata

.macro routine name
    .globl \name
\name:
.endm

.macro yield reason
    mov     dword ptr FRAME(REASON), \reason
    jmp     qword ptr FRAME(YIELD)
.endm

.macro restore_registers
    movq    rax, mm3
    cmp     al, -127                    /* overflows exactly when OF was set */
    sahf
    movq    rax, mm2
    mov     rcx, FRAME(HELD)
.endm

routine kvm_routines
.Lstart:

/* The budget is spent. Gives the counter a new one and resumes at rcx, or leaves. */
routine kvm_routine_refill
    mov     FRAME(HELD), rcx
    movq    mm2, rax
    lahf
    seto    al
    movq    mm3, rax

    pextrw  eax, mm0, COUNTER_COUNT_SHIFT / 16
    xor     eax, COUNTER_LANE_MAX
    add     FRAME(BRANCHES), rax
    mov     rcx, FRAME(REMAINING)
    sub     rcx, rax
    mov     eax, COUNTER_LANE_MAX
    pinsrw  mm0, eax, COUNTER_COUNT_SHIFT / 16
    pextrw  eax, mm0, COUNTER_STEPS_SHIFT / 16
    cmp     eax, COUNTER_MAX_STEPS
    jae     .Lleave

.Lcheck:
    test    rcx, rcx
    jg      .Lresume
    cmp     qword ptr FRAME(STRIDE), 0
    je      .Lleave
    cmp     byte ptr FRAME(IS_KICKED), 0
    jne     .Lleave
    add     rcx, FRAME(STRIDE)
    jmp     .Lcheck

.Lresume:
    mov     FRAME(REMAINING), rcx
    mov     eax, COUNTER_MAX_BUDGET
    cmp     rcx, rax
    cmovb   eax, ecx
    pinsrw  mm0, eax, COUNTER_BUDGET_SHIFT / 16
    restore_registers
    jmp     rcx

.Lleave:
    restore_registers
    yield   REASON_BUDGET

routine kvm_routine_instruction
    yield   REASON_INSTRUCTION

routine kvm_routine_new_code
    yield   REASON_NEW_CODE

routine kvm_routine_misses
.set residue, 0
.rept MISS_ROUTINE_COUNT
    yield   REASON_MISS + residue
    .set residue, residue + 1
.endr

routine kvm_routines_end

    .section .note.GNU-stack, "", @progbits
