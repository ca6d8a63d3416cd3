/* What page-table entries permit, and the bits that the CPU sets in them. */
#include "case.inc"

#define USED (ACCESSED | DIRTY)
#define MIB2 0x200000
#define GIB 0x40000000

/* Runs `body` with `entry` naming the window's entry at each level in turn. */
.macro at_each_level body
  .irp entry, r14, r10, WINDOW_PD, WINDOW_PT
    \body \entry
  .endr
.endm

CASE_IN_EACH_WINDOW_AND_RING(accessed_and_dirty_bits)
    mov eax, [r15]
    EXPECT([r14], WINDOW_PDPT | OPEN | ACCESSED)
    EXPECT([r10], WINDOW_PD | OPEN | ACCESSED)
    EXPECT([WINDOW_PD], WINDOW_PT | OPEN | ACCESSED)
    EXPECT([WINDOW_PTE(0)], FRAME(0) | OPEN | ACCESSED)
    EXPECT([WINDOW_PTE(1)], FRAME(1) | OPEN)
    mov [r15], eax
    EXPECT([WINDOW_PTE(0)], FRAME(0) | OPEN | USED)
    EXPECT([WINDOW_PD], WINDOW_PT | OPEN | ACCESSED)
    mov [r15 + 2 * PAGE - 2], eax
    EXPECT_BITS([WINDOW_PTE(1)], USED, USED)
    EXPECT_BITS([WINDOW_PTE(2)], USED, USED)
    cmp dword ptr [r15 + 3 * PAGE], 0
    EXPECT_BITS([WINDOW_PTE(3)], USED, ACCESSED)
    /* A cmpxchg that fails still writes. */
    mov eax, 1
    cmpxchg [r15 + 4 * PAGE], ebx
    EXPECT_BITS([WINDOW_PTE(4)], USED, USED)
    DONE

CASE(what_does_not_touch_a_page_sets_no_bit)
    lea rax, [r15]
    nop dword ptr [r15]
    prefetcht0 [r15]
    prefetchw [r15]
    invlpg [r15]
    mov rsi, r15
    mov rdi, r15
    xor ecx, ecx
    rep movsb
    vpxor xmm1, xmm1, xmm1
    vmaskmovps [r15], ymm1, ymm0
    vmaskmovps ymm0, ymm1, [r15]
    jnz 1f
    jmp 2f
1:  mov [r15], eax
2:  EXPECT([WINDOW_PTE(0)], FRAME(0) | OPEN)
    /* Nor does an access that comes after a fault. */
    IS_INVALID(ud2; mov [r15], eax)
    PAGE_FAULTS(0, HOLE, mov eax, [HOLE]; mov [r15], eax)
    EXPECT([WINDOW_PTE(0)], FRAME(0) | OPEN)
    DONE

CASE_IN_EACH_RING(fetching_marks_only_the_pages_that_run)
    PUT_FUNCTION(FRAME(1) - 6, 7)
    lea rbx, [r15 + PAGE - 6]
    call rbx
    EXPECT_BITS([WINDOW_PTE(0)], USED, ACCESSED)
    EXPECT_BITS([WINDOW_PTE(1)], USED, 0)
    /* A load that faults, and then an instruction that runs into the next page. */
    mov dword ptr [FRAME(3) - 4], 0x00b8018b /* mov eax, [rcx]; mov eax, ... */
    mov ecx, HOLE
    lea rbx, [r15 + 3 * PAGE - 4]
    RAISES(PAGE_FAULT, 0, rbx, jmp rbx)
    EXPECT_BITS([WINDOW_PTE(3)], USED, 0)
    DONE

.macro check_absent entry
    mov [r15], eax
    call r15
    and byte ptr [\entry], ~PRESENT
    PAGE_FAULTS(0, r15, mov eax, [r15])
    PAGE_FAULTS(PF_WRITE, r15, add [r15], eax)
    FETCH_FAULTS(0, r15, call r15)
    or byte ptr [\entry], PRESENT
    mov eax, OPCODE_RET
.endm

CASE_IN_EACH_WINDOW_AND_RING(present_bit)
    mov eax, OPCODE_RET
    at_each_level check_absent
    DONE

.macro check_read_only entry
    mov [r15], eax
    and byte ptr [\entry], ~WRITABLE
    mov eax, [r15]
    PAGE_FAULTS(PF_PRESENT | PF_WRITE, r15, mov [r15], eax)
    CLEAR_CR_BIT(cr0, CR0_WP)
    mov [r15], eax
    TO_USER
    PAGE_FAULTS(PF_PRESENT | PF_WRITE | PF_USER, r15, mov [r15], eax)
    TO_KERNEL
    SET_CR_BIT(cr0, CR0_WP)
    PAGE_FAULTS(PF_PRESENT | PF_WRITE, r15, mov [r15], eax)
    or byte ptr [\entry], WRITABLE
.endm

CASE_IN_EACH_WINDOW(writable_bit)
    at_each_level check_read_only
    DONE

.macro check_supervisor entry
    and byte ptr [\entry], ~USER
    mov byte ptr [r15], OPCODE_RET
    call r15
    TO_USER
    PAGE_FAULTS(PF_PRESENT | PF_USER, r15, mov eax, [r15])
    FETCH_FAULTS(PF_PRESENT | PF_USER, r15, call r15)
    or byte ptr [\entry], USER
    call r15
    TO_KERNEL
.endm

CASE_IN_EACH_WINDOW(user_bit)
    at_each_level check_supervisor
    DONE

.macro check_no_execute entry
    call r15
    bts qword ptr [\entry], NO_EXECUTE_BIT
    mov eax, [r15]
    FETCH_FAULTS(PF_PRESENT, r15, call r15)
    btr qword ptr [\entry], NO_EXECUTE_BIT
.endm

CASE_IN_EACH_WINDOW(no_execute_bit)
    mov byte ptr [FRAME(0)], OPCODE_RET
    at_each_level check_no_execute
    bts qword ptr [WINDOW_PT], NO_EXECUTE_BIT
    mov eax, [r15]
    WRITE_MSR(MSR_EFER, EFER_LME)
    PAGE_FAULTS(PF_PRESENT | PF_RESERVED, r15, mov eax, [r15])
    /* Without NX or SMEP, the error code does not tell a fetch from a read. */
    mov ebx, HOLE
    RAISES(PAGE_FAULT, 0, rbx, jmp rbx)
    DONE

.macro check_reserved entry
    bts qword ptr [\entry], 52 /* free for software */
    mov eax, [r15]
    bts qword ptr [\entry], 51
    PAGE_FAULTS(PF_PRESENT | PF_RESERVED, r15, mov eax, [r15])
    btr qword ptr [\entry], 51
.endm

CASE_IN_EACH_WINDOW_AND_RING(reserved_bits)
    at_each_level check_reserved
    mov qword ptr [WINDOW_PD], 2 * PAGE | OPEN | LARGE
    PAGE_FAULTS(PF_PRESENT | PF_RESERVED, r15, mov eax, [r15])
    mov qword ptr [r10], MIB2 | OPEN | LARGE
    PAGE_FAULTS(PF_PRESENT | PF_RESERVED | PF_WRITE, r15, mov [r15], eax)
    mov qword ptr [r14], OPEN | LARGE
    PAGE_FAULTS(PF_PRESENT | PF_RESERVED, r15, mov eax, [r15])
    DONE

.macro check_large entry, distance
    mov qword ptr [\entry], OPEN | LARGE
    lea rbx, [r15 + \distance + FRAME(0)]
    EXPECT([rbx], 11)
    EXPECT([rbx + PAGE], 22)
    EXPECT([\entry], OPEN | LARGE | ACCESSED)
    mov [rbx + 8], rbx
    mov [rbx + PAGE + 8], rbx
    EXPECT([\entry], OPEN | LARGE | USED)
    EXPECT([FRAME(1) + 8], rbx)
    /* One entry governs every small page within. */
    and byte ptr [\entry], ~DIRTY
    mov [rbx + PAGE + 8], rbx
    EXPECT_BITS([\entry], USED, USED)
    mov qword ptr [\entry], 0
    PAGE_FAULTS(0, rbx, mov eax, [rbx])
    add rbx, PAGE
    PAGE_FAULTS(0, rbx, mov eax, [rbx])
.endm

CASE_IN_EACH_WINDOW_AND_RING(large_pages)
    mov qword ptr [FRAME(0)], 11
    mov qword ptr [FRAME(1)], 22
    check_large (WINDOW_PD + 8), MIB2
    check_large (r10 + 8), GIB
    DONE

CASE(smep)
    and byte ptr [LOW_PD], ~USER
    mov byte ptr [FRAME(0)], OPCODE_RET
    call r15
    call r15
    SET_CR_BIT(cr4, CR4_SMEP)
    FETCH_FAULTS(PF_PRESENT, r15, call r15)
    mov eax, [r15]
    and byte ptr [WINDOW_PD], ~USER
    call r15
    DONE

CASE(smap)
    and byte ptr [LOW_PD], ~USER
    call 1f
    SET_CR_BIT(cr4, CR4_SMAP)
    REPEAT(3)
    RAISES(PAGE_FAULT, PF_PRESENT | PF_WRITE, offset 1f, call 1f)
    stac
    call 1f
    clac
    PAGE_FAULTS(PF_PRESENT, r15, mov eax, [r15])
    SET_FLAGS(AC)
    call 1f
    SET_FLAGS(0)
    mov rsi, r15
    mov edi, FRAME(1)
    mov ecx, 8
    PAGE_FAULTS(PF_PRESENT, r15, rep movsb)
    END_REPEAT
    EXPECT([FRAME(0)], 1 + 2 * 3)
    /* AC does not extend to the CPU's own accesses. */
    mov word ptr [FRAME(1)], GDT_LIMIT
    mov [FRAME(1) + 2], r15
    stac
    lgdt [FRAME(1)]
    out PORT_EXPECT_SHUTDOWN, al
    mov eax, KERNEL_DS
    lar eax, eax
    DONE
1:  inc dword ptr [r15]
    ret

#define WRITES_NOTHING(...) \
    PAGE_FAULTS(PF_PRESENT | PF_WRITE, FRAME(1), __VA_ARGS__); EXPECT([FRAME(1) - 8], 0)

CASE(store_that_crosses_into_a_bad_page_writes_nothing)
    mov qword ptr [FRAME(1) - 8], 0
    and byte ptr [LOW_PTE(FRAME(1))], ~WRITABLE
    mov rax, -1
    vpcmpeqb ymm0, ymm0, ymm0
    fld1
    WRITES_NOTHING(mov [FRAME(1) - 7], rax)
    WRITES_NOTHING(mov [FRAME(1) - 1], ax)
    WRITES_NOTHING(not dword ptr [FRAME(1) - 2])
    WRITES_NOTHING(xchg [FRAME(1) - 4], rax)
    WRITES_NOTHING(xadd [FRAME(1) - 4], rax)
    WRITES_NOTHING(movups [FRAME(1) - 8], xmm0)
    WRITES_NOTHING(vmovups [FRAME(1) - 31], ymm0)
    WRITES_NOTHING(fstp tbyte ptr [FRAME(1) - 9])
    WRITES_NOTHING(sgdt [FRAME(1) - 8])
    mov edi, FRAME(1) - 4
    WRITES_NOTHING(stosq)
    mov byte ptr [GATE(PAGE_FAULT) + GATE_STACK], 1
    mov rsp, FRAME(1) + 4
    WRITES_NOTHING(push rax)
    WRITES_NOTHING(call 1f)
1:  EXPECT(rsp, FRAME(1) + 4)
    EXPECT(rax, -1)
    DONE

CASE_IN_EACH_WINDOW_AND_RING(access_across_two_distant_frames)
    mov qword ptr [WINDOW_PTE(1)], FRAME(5) | OPEN
    mov rax, 0x8877665544332211
    mov [r15 + PAGE - 3], rax
    EXPECT_BITS([FRAME(1) - 8], -1, 0x3322110000000000)
    EXPECT([FRAME(5)], 0x8877665544)
    add [r15 + PAGE - 3], rax
    EXPECT_FLAGS(CF | OF, CF | OF)
    EXPECT([r15 + PAGE - 3], 0x10eeccaa88664422)
    vmovdqu ymm0, [r15 + PAGE - 3]
    vmovq rbx, xmm0
    EXPECT(rbx, 0x10eeccaa88664422)
    EXPECT([FRAME(1)], 0)
    PAGE_FAULTS(0, HOLE, mov eax, [HOLE - 1])
    PAGE_FAULTS(0, HOLE + PAGE - 1, mov eax, [HOLE + PAGE - 1])
    DONE

CASE_IN_EACH_RING(fetch_across_a_page_boundary)
    mov byte ptr [HOLE - 3], OPCODE_NOP
    mov byte ptr [HOLE - 2], OPCODE_MOV_EAX
    mov ebx, HOLE - 3
    RAISES(PAGE_FAULT, PF_FETCH, HOLE - 2, jmp rbx)
    EXPECT([SEEN_CR2], HOLE)
    mov word ptr [HOLE - 2], OPCODE_NOP * 0x101
    FETCH_FAULTS(0, HOLE, jmp rbx)
    mov word ptr [HOLE - 2], 0x0b0f /* ud2 */
    RAISES(INVALID_OPCODE, NO_CODE, HOLE - 2, jmp rbx)
    DONE

/* An empty TLB entry must match no address. */
CASE_IN_EACH_RING(pages_at_the_ends_of_the_address_space)
  .irp address, 0, 8, -8, -PAGE, 0x800000, 0x1000000, 0x7ffffffff000, -0x800000000000
    mov rbx, \address
    PAGE_FAULTS(0, rbx, mov eax, [rbx])
    PAGE_FAULTS(PF_WRITE, rbx, mov [rbx], eax)
    FETCH_FAULTS(0, rbx, jmp rbx)
  .endr
    mov rbx, -1
    FETCH_FAULTS(0, rbx, push rbx; ret)
    DONE

CASE_IN_EACH_RING(load_that_leaves_the_lower_half_sets_no_bit)
    mov qword ptr [PAGE_TABLE_ROOT + 255 * 8], SPARE(0) | OPEN
    mov qword ptr [SPARE(0) + 511 * 8], SPARE(1) | OPEN
    mov qword ptr [SPARE(1) + 511 * 8], SPARE(2) | OPEN
    mov qword ptr [SPARE(2) + 511 * 8], FRAME(0) | OPEN
    mov rbx, (1 << 47) - 4
    IS_REFUSED(mov rax, [rbx])
    EXPECT([SPARE(2) + 511 * 8], FRAME(0) | OPEN)
    DONE

/* The load comes first, even where the store makes the engine start the instruction again. */
CASE_IN_EACH_RING(push_of_the_entry_that_maps_the_stack)
    LOAD([WINDOW_PTE(0)], DEVICE_PHYSICAL | OPEN)
    lea rsp, [r15 + 8]
    push qword ptr [WINDOW_PTE(0)]
    EXPECT([r15], DEVICE_PHYSICAL | OPEN)
    DONE
