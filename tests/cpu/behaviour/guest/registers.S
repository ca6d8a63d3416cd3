/* Control registers, MSRs, and what the CPU says of itself. */
#include "case.inc"

CASE(control_registers)
    LOAD(cr2, -5)
    EXPECT(cr2, -5)
    LOAD(cr8, 9)
    EXPECT(cr8, 9)
    mov eax, 16
    IS_REFUSED(mov cr8, rax)
    mov rax, cr0
    btr eax, CR0_PG
    IS_REFUSED(mov cr0, rax)
    mov rax, cr4
    btr eax, CR4_PAE
    IS_REFUSED(mov cr4, rax)
    mov rax, cr4
    bts eax, CR4_LA57
    IS_REFUSED(mov cr4, rax)
    mov rax, PAGE_TABLE_ROOT | (1 << 63)
    IS_REFUSED(mov cr3, rax)
    mov eax, 1 << CR0_TS
    lmsw ax
    smsw ebx
    EXPECT_BITS(rbx, 0xf, 1 | (1 << CR0_TS))
    DONE

CASE(model_specific_registers)
    READ_MSR(MSR_EFER)
    EXPECT(rax, EFER_SCE | EFER_LME | EFER_LMA | EFER_NXE)
    PREPARE_MSR(MSR_EFER, EFER_SCE)
    IS_REFUSED(wrmsr)
    PREPARE_MSR(MSR_LSTAR, NOT_CANONICAL)
    IS_REFUSED(wrmsr)
    mov ecx, 0x12345
    IS_REFUSED(rdmsr)
    IS_REFUSED(wrmsr)
    WRITE_MSR(MSR_TSC_DEADLINE, 0x1122334455)
    READ_MSR(MSR_TSC_DEADLINE)
    EXPECT(rax, 0x1122334455)
    /* This board refuses it. */
    mov ecx, MSR_X2APIC_EOI
    IS_REFUSED(wrmsr)
    DONE

CASE(time_and_randomness_come_from_the_board)
    rdtsc
    EXPECT(rax, CLOCK_TICK & 0xffffffff)
    EXPECT(rdx, CLOCK_TICK >> 32)
    WRITE_MSR(MSR_TSC_ADJUST, 100)
    READ_MSR(MSR_TSC)
    EXPECT(rax, 2 * CLOCK_TICK + 100)
    WRITE_MSR(MSR_TSC, 0)
    WRITE_MSR(MSR_TSC_AUX, 77)
    rdtscp
    EXPECT(rdx, CLOCK_TICK >> 32)
    EXPECT(rcx, 77)
    rdpid rbx
    EXPECT(rbx, 77)
    SET_FLAGS(STATUS & ~CF)
    rdrand rbx
    EXPECT_FLAGS(STATUS, CF)
    EXPECT(rbx, RANDOM_VALUE)
    rdseed ebx
    EXPECT(rbx, RANDOM_VALUE & 0xffffffff)
    DONE

#define CPUID(leaf, subleaf) mov eax, leaf; mov ecx, subleaf; cpuid
#define OSXSAVE (1 << 27)

CASE(cpuid_follows_the_control_registers)
    CPUID(0, 0)
    EXPECT(rbx, 0x756e6547) /* "Genu" */
    CPUID(0xd, 0)
    EXPECT(rbx, 832)
    xor ecx, ecx
    xgetbv
    EXPECT(rax, 7)
    mov eax, 5
    IS_REFUSED(xsetbv)
    mov eax, 3
    xsetbv
    inc ecx
    IS_REFUSED(xgetbv)
    CPUID(0xd, 0)
    EXPECT(rbx, 576)
    CPUID(1, 0)
    EXPECT_BITS(rcx, OSXSAVE, OSXSAVE)
    CLEAR_CR_BIT(cr4, CR4_OSXSAVE)
    CPUID(1, 0)
    EXPECT_BITS(rcx, OSXSAVE, 0)
    IS_INVALID(xgetbv)
    DONE

CASE(clflush_needs_a_readable_line)
    clflush [HOLE - 1]
    PAGE_FAULTS(0, HOLE, clflush [HOLE])
    DONE
