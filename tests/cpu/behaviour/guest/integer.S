/* Integer and stack instructions in their rarer forms. */
#include "case.inc"

CASE_IN_EACH_RING(division)
    mov edx, 1
    mov eax, 5
    mov ebx, 2
    SET_FLAGS(STATUS)
    div rbx
    EXPECT_FLAGS(STATUS, 0)
    EXPECT(rax, (1 << 63) + 2)
    EXPECT(rdx, 1)
    mov rax, -7
    cqo
    idiv ebx
    EXPECT(rax, 0xfffffffd)
    EXPECT(rdx, 0xffffffff)
    mov eax, 0x1234ff00
    idiv bl
    EXPECT(rax, 0x12340080)
    mov rdx, -1
    xor eax, eax
    idiv rbx
    EXPECT(rax, 1 << 63)
    mov eax, 0x0107
    mov ebx, 0x1000
    div bh
    EXPECT(rax, 0x0710)
    DONE

CASE_IN_EACH_RING(pop_and_the_stack_pointer)
    push 0x111
    push 0x222
    pop [rsp]
    EXPECT([BOOT_STACK - 8], 0x222)
    push rsp
    EXPECT([rsp], BOOT_STACK - 8)
    push FRAME(1)
    pop rsp
    EXPECT(rsp, FRAME(1))
    mov rbx, -1
    pushw 0x1234
    EXPECT(rsp, FRAME(1) - 2)
    pop bx
    EXPECT(rbx, 0xffffffffffff1234)
    DONE

CASE(enter_and_leave)
    mov ebp, FRAME(1)
    mov qword ptr [rbp - 8], 11
    mov qword ptr [rbp - 16], 22
    enter 0x20, 3
    EXPECT(rbp, BOOT_STACK - 8)
    EXPECT(rsp, BOOT_STACK - 32 - 0x20)
    EXPECT([rbp], FRAME(1))
    EXPECT([rbp - 8], 11)
    EXPECT([rbp - 16], 22)
    EXPECT([rbp - 24], rbp)
    leave
    enter 8, 32
    EXPECT(rsp, BOOT_STACK - 16)
    leave
    EXPECT(rbp, FRAME(1))
    mov rsp, FRAME(3)
    mov ebp, HOLE + PAGE + 8
    mov byte ptr [GATE(PAGE_FAULT) + GATE_STACK], 1
    PAGE_FAULTS(0, HOLE + PAGE - 8, enter 0, 3)
    EXPECT([FRAME(3) - 8], 0)
    EXPECT(rsp, FRAME(3))
    DONE

CASE(counted_loops)
    xor ebx, ebx
    mov rcx, (1 << 32) + 3
1:  inc ebx
    addr32 loop 1b
    EXPECT(rbx, 3)
    mov ecx, 10
2:  dec ebx
    loopne 2b
    EXPECT(rcx, 7)
    mov rcx, 1 << 32
    jecxz 3f
    UNREACHED
3:  jrcxz 3b
    DONE

CASE(table_lookup)
    mov byte ptr [FRAME(0) + 0xfe], 0x42
    mov rax, -2
    mov ebx, FRAME(0)
    xlatb
    EXPECT(rax, 0xffffffffffffff42)
    WRITE_MSR(MSR_FS_BASE, FRAME(0))
    mov eax, 0xfe
    xor ebx, ebx
    xlat byte ptr fs:[rbx]
    EXPECT(rax, 0x42)
    DONE

CASE_IN_EACH_RING(undefined_results_are_fixed)
    mov eax, 0xffff1234
    mov ebx, 0x5678
    shld ax, bx, 4
    EXPECT_FLAGS(STATUS, CF)
    EXPECT(rax, 0xffff2345)
    shrd ax, bx, 20
    EXPECT_FLAGS(STATUS, 0)
    EXPECT(rax, 0xffff5567)
    .byte 0x66
    bswap eax
    EXPECT(rax, 0xffff0000)
    DONE
