/* Floating-point behaviour that the model fixes, or that needs control registers to show. */
#include "machine/cpu/fpu/x87.h"
#include "snippet.h"

#include <string.h>

#define ONE 0x3f800000u
#define SMALLEST_NORMAL 0x00800000u
#define HALF 0x3f000000u
#define ALL_COMPONENTS (XCR0_X87 | XCR0_SSE | XCR0_AVX)
#define XSTATE_BV 512

static void unmask_simd(struct snippet *s, uint32_t exception)
{
    s->before.fpu.mxcsr &= ~(exception << MXCSR_MASK_SHIFT);
}

static void assert_top(const struct snippet *s, unsigned index, long double expected)
{
    assert_memory_equal(s->after.state.fpu.x87.stack[index], &expected, X87_REGISTER_SIZE);
}

static void an_unmasked_sse_exception_keeps_the_destination(void **state)
{
    struct snippet *s = *state;
    unmask_simd(s, X87_ZERO_DIVIDE);
    s->before.fpu.ymm[0].u32[0] = ONE;
    assert_int_equal(SNIPPET_RUN(s, "divss xmm0, xmm1"), VECTOR_XM);
    assert_int_equal(s->after.state.fpu.mxcsr, s->before.fpu.mxcsr | X87_ZERO_DIVIDE);
    s->after.state.fpu.mxcsr = s->before.fpu.mxcsr;
    snippet_assert_unchanged(s);

    s->guest->cpu->cr4 &= ~CR4_OSXMMEXCPT;
    assert_int_equal(SNIPPET_RUN(s, "divss xmm0, xmm1"), VECTOR_UD);
}

static void an_old_sse_flag_does_not_trap(void **state)
{
    struct snippet *s = *state;
    unmask_simd(s, X87_INVALID);
    s->before.fpu.mxcsr |= X87_INVALID;
    assert_int_equal(SNIPPET_RUN(s, "addps xmm0, xmm1"), VECTOR_BP);
    assert_int_equal(s->after.state.fpu.mxcsr, s->before.fpu.mxcsr);
}

static void an_exact_sse_underflow_traps_if_unmasked(void **state)
{
    struct snippet *s = *state;
    s->before.fpu.ymm[0].u32[0] = SMALLEST_NORMAL;
    s->before.fpu.ymm[1].u32[0] = HALF;
    assert_int_equal(SNIPPET_RUN(s, "mulss xmm0, xmm1"), VECTOR_BP);
    assert_int_equal(s->after.state.fpu.mxcsr, MXCSR_DEFAULT);
    unmask_simd(s, X87_UNDERFLOW);
    assert_int_equal(SNIPPET_RUN(s, "mulss xmm0, xmm1"), VECTOR_XM);
}

static void an_unmasked_x87_exception_waits_for_the_next_instruction(void **state)
{
    struct snippet *s = *state;
    s->before.fpu.x87.control &= ~X87_ZERO_DIVIDE;
#define DIVIDE_BY_ZERO "fld1; fldz; fdivp; inc ebx; fnstsw ax; inc ebx;"
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "fwait; inc ebx"), VECTOR_MF);
    assert_int_equal(s->after.state.gpr[RBX], 2);
    assert_int_equal(s->after.state.gpr[RAX] & ~X87_TOP,
                     X87_BUSY | X87_ERROR_SUMMARY | X87_ZERO_DIVIDE);
    assert_int_equal(s->after.state.fpu.x87_last_rip, ARENA_CODE + 4);
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "fld1"), VECTOR_MF);
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "pxor mm0, mm0"), VECTOR_MF);
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "pxor xmm0, xmm0"), VECTOR_BP);
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "fnclex; fld1"), VECTOR_BP);
}

static void unmasking_an_old_x87_flag_makes_it_pending(void **state)
{
    struct snippet *s = *state;
    snippet_poke(s, ARENA_DATA, X87_CONTROL_DEFAULT & ~X87_ZERO_DIVIDE, 2);
    s->before.gpr[RDI] = ARENA_DATA;
    assert_int_equal(SNIPPET_RUN(s, DIVIDE_BY_ZERO "fldcw [rdi]; inc ebx; fchs"), VECTOR_MF);
    assert_int_equal(s->after.state.gpr[RBX], 3);
}

static void a_task_switch_makes_every_unit_unavailable(void **state)
{
    struct snippet *s = *state;
    s->guest->cpu->cr0 |= CR0_TS;
    assert_int_equal(SNIPPET_RUN(s, "fld1"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "fnstsw ax"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "fwait"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "emms"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "addps xmm0, [rax]"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "vzeroupper"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "stmxcsr [rax]"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "fxsave [rax]"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "xrstor [rax]"), VECTOR_NM);
    snippet_assert_unchanged(s);
    assert_int_equal(SNIPPET_RUN(s, "crc32 eax, ebx; andn eax, ebx, ecx; sfence"), VECTOR_BP);
    s->guest->cpu->cr0 &= ~CR0_MP;
    assert_int_equal(SNIPPET_RUN(s, "fwait"), VECTOR_BP);
}

static void units_that_the_system_has_not_enabled_are_refused(void **state)
{
    struct snippet *s = *state;
    struct cpu *cpu = s->guest->cpu;
    cpu->cr0 |= CR0_EM;
    assert_int_equal(SNIPPET_RUN(s, "fld1"), VECTOR_NM);
    assert_int_equal(SNIPPET_RUN(s, "pxor mm0, mm0"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "pxor xmm0, xmm0"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "vpxor xmm0, xmm0, xmm0"), VECTOR_BP);
    cpu->cr0 &= ~CR0_EM;
    cpu->xcr0 &= ~XCR0_AVX;
    assert_int_equal(SNIPPET_RUN(s, "vpxor xmm0, xmm0, xmm0"), VECTOR_UD);
    cpu->cr4 &= ~(CR4_OSFXSR | CR4_OSXSAVE);
    assert_int_equal(SNIPPET_RUN(s, "pxor xmm0, xmm0"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "xsave [rax]"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "pxor mm0, mm0"), VECTOR_BP);
}

static void images_hold_the_guests_instruction_pointer_and_no_other(void **state)
{
    struct snippet *s = *state;
    memset(s->before.data, UINT8_MAX, sizeof(s->before.data));
    s->before.rip += ARENA_HIGH;
    s->before.gpr[RDI] = ARENA_DATA;
    s->before.gpr[RSI] = SECOND_PAGE;
    assert_int_equal(SNIPPET_RUN(s, "nop; fild word ptr [rdi]; fnstenv [rdi]; fxsave64 [rsi]"),
                     VECTOR_BP);
    assert_int_equal(snippet_peek(s, ARENA_DATA + 12, 8), ARENA_CODE + 1);
    assert_int_equal(snippet_peek(s, ARENA_DATA + 20, 6), 0);
    assert_int_equal(snippet_peek(s, SECOND_PAGE + 6, 2), 0);
    assert_int_equal(snippet_peek(s, SECOND_PAGE + 8, 8), ARENA_HIGH + ARENA_CODE + 1);
    assert_int_equal(snippet_peek(s, SECOND_PAGE + 16, 8), 0);
    assert_int_equal(snippet_peek(s, SECOND_PAGE + 28, 4), 0xffff);

    assert_int_equal(SNIPPET_RUN(s, "nop; fldz; fxsave64 [rsi]; fninit; fxrstor64 [rsi]"),
                     VECTOR_BP);
    assert_int_equal(s->after.state.fpu.x87_last_rip, ARENA_HIGH + ARENA_CODE + 1);
    assert_int_equal(SNIPPET_RUN(s, "nop; fldz; fnsave [rsi]; frstor [rsi]"), VECTOR_BP);
    assert_int_equal(s->after.state.fpu.x87_last_rip, ARENA_CODE + 1);
}

static void xstate_bv_follows_the_state_and_not_its_history(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = ALL_COMPONENTS;
    s->before.gpr[RDI] = ARENA_DATA;
    SNIPPET_RUN(s, "vpcmpeqb ymm9, ymm9, ymm9; vpxor ymm9, ymm9, ymm9; xsave [rdi]");
    assert_int_equal(snippet_peek(s, ARENA_DATA + XSTATE_BV, 8), 0);
    SNIPPET_RUN(s, "pcmpeqb xmm9, xmm9; xsave [rdi]");
    assert_int_equal(snippet_peek(s, ARENA_DATA + XSTATE_BV, 8), XCR0_SSE);
    SNIPPET_RUN(s, "fld1; vpcmpeqb ymm9, ymm9, ymm9; xsave [rdi]");
    assert_int_equal(snippet_peek(s, ARENA_DATA + XSTATE_BV, 8), ALL_COMPONENTS);
    /* A component that was not asked for keeps its bit. */
    snippet_poke(s, ARENA_DATA + XSTATE_BV, ALL_COMPONENTS, 8);
    SNIPPET_RUN(s, "mov al, 2; xsave [rdi]");
    assert_int_equal(snippet_peek(s, ARENA_DATA + XSTATE_BV, 8), XCR0_X87 | XCR0_AVX);
}

/* The compiler folds these calls, correctly rounded. */
static void transcendentals_are_correctly_rounded(void **state)
{
    struct snippet *s = *state;
    const long double pi = 0xc.90fdaa22168c235p-2L;
    SNIPPET_RUN(s, "fldpi; fsincos");
    assert_top(s, 0, -1);
    assert_top(s, 1, -0xe.ce675d1fc8f8cbbp-68L); /* what pi exceeds its 64 bits by */
    SNIPPET_RUN(s, "fld1; fptan; fld1; fpatan");
    assert_top(s, 0, pi / 4);
    assert_top(s, 1, __builtin_tanl(1));
    SNIPPET_RUN(s, "fld1; fldpi; fyl2x; fld1; fld1; fyl2xp1; fchs; f2xm1");
    assert_top(s, 0, -0.5L);
    assert_top(s, 1, __builtin_log2l(0xc.90fdaa22168c235p-2L));
}

static void reciprocals_are_the_exact_values_truncated(void **state)
{
    struct snippet *s = *state;
    const float operands[] = {1, 3, 4, 2};
    const float reciprocals[] = {1, 0x1.555554p-2f, 0.25f, 0.5f};
    const float roots[] = {1, 0x1.279a74p-1f, 0.5f, 0x1.6a09e6p-1f};
    memcpy(s->before.fpu.ymm[0].u8, operands, sizeof(operands));
    assert_int_equal(SNIPPET_RUN(s, "rcpps xmm1, xmm0; rsqrtps xmm2, xmm0"), VECTOR_BP);
    assert_memory_equal(s->after.state.fpu.ymm[1].u8, reciprocals, sizeof(reciprocals));
    assert_memory_equal(s->after.state.fpu.ymm[2].u8, roots, sizeof(roots));
}

static void the_hosts_floating_point_state_is_left_alone(void **state)
{
    struct snippet *s = *state;
    uint16_t control_before;
    uint16_t control_after;
    uint32_t mxcsr = __builtin_ia32_stmxcsr();
    __asm__ volatile("fnstcw %0" : "=m"(control_before));
    s->before.fpu.mxcsr = 0xff00;
    s->before.fpu.x87.control = 0xc40;
    assert_int_equal(SNIPPET_RUN(s, "dpps xmm0, xmm0, 0xff; fld1; divps xmm0, xmm0"), VECTOR_XM);
    __asm__ volatile("fnstcw %0" : "=m"(control_after));
    assert_int_equal(__builtin_ia32_stmxcsr() & ~MXCSR_EXCEPTIONS, mxcsr & ~MXCSR_EXCEPTIONS);
    assert_int_equal(control_after, control_before);
}

int run_floating_point_tests(void)
{
    const struct CMUnitTest floating_point[] = {
        SNIPPET_TEST(an_unmasked_sse_exception_keeps_the_destination),
        SNIPPET_TEST(an_old_sse_flag_does_not_trap),
        SNIPPET_TEST(an_exact_sse_underflow_traps_if_unmasked),
        SNIPPET_TEST(an_unmasked_x87_exception_waits_for_the_next_instruction),
        SNIPPET_TEST(unmasking_an_old_x87_flag_makes_it_pending),
        SNIPPET_TEST(a_task_switch_makes_every_unit_unavailable),
        SNIPPET_TEST(units_that_the_system_has_not_enabled_are_refused),
        SNIPPET_TEST(images_hold_the_guests_instruction_pointer_and_no_other),
        SNIPPET_TEST(xstate_bv_follows_the_state_and_not_its_history),
        SNIPPET_TEST(transcendentals_are_correctly_rounded),
        SNIPPET_TEST(reciprocals_are_the_exact_values_truncated),
        SNIPPET_TEST(the_hosts_floating_point_state_is_left_alone),
    };
    return cmocka_run_group_tests(floating_point, NULL, NULL);
}
