/* Instructions of which Zydis's operand data gives a false picture. */
#include "snippet.h"

#include <string.h>

#define PATTERN UINT64_C(0x1122334455667788)
#define ALL_COMPONENTS (XCR0_X87 | XCR0_SSE | XCR0_AVX)

static uint64_t page_marks(struct snippet *s, gva_t page)
{
    return guest_get_entry(s->guest, page) & (PTE_ACCESSED | PTE_DIRTY);
}

static void bit_offset_reaches_beyond_the_operand(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RBX] = SECOND_PAGE;
    s->before.gpr[RCX] = 8 * GUEST_PAGE_SIZE + 3;
    s->before.gpr[RDX] = -1;
    assert_int_equal(SNIPPET_RUN(s, "bts [rbx], rcx; btc [rbx], dx"), VECTOR_BP);
    assert_int_equal(snippet_peek(s, SECOND_PAGE + GUEST_PAGE_SIZE, 8), 8);
    assert_int_equal(snippet_peek(s, SECOND_PAGE - 1, 1), 0x80);
    assert_int_equal(page_marks(s, SECOND_PAGE), 0);
}

static void bit_offset_is_translated_by_the_guests_tables(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RBX] = ARENA_DATA;
    s->before.gpr[RCX] = 8 * GIB;
    assert_int_equal(SNIPPET_RUN(s, "btr [rbx], rcx"), VECTOR_PF);
    assert_int_equal(s->after.fault_address, ARENA_DATA + GIB);
    snippet_assert_unchanged(s);
    assert_int_equal(SNIPPET_RUN(s, "bt [rbx], rcx"), VECTOR_PF);
    assert_int_equal(s->after.error_code, PF_USER);
}

static void xlat_adds_al_to_the_address(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = 0x1ff;
    s->before.gpr[RBX] = SECOND_PAGE - 1;
    snippet_poke(s, SECOND_PAGE + 0xfe, 0x42, 1);
    assert_int_equal(SNIPPET_RUN(s, "xlatb"), VECTOR_BP);
    assert_int_equal(s->after.state.gpr[RAX], 0x142);
    s->before.gpr[RBX] = UNMAPPED_PAGE - 1;
    assert_int_equal(SNIPPET_RUN(s, "xlatb"), VECTOR_PF);
    assert_int_equal(s->after.fault_address, UNMAPPED_PAGE + 0xfe);
}

static void xsave_reaches_beyond_its_header(void **state)
{
    struct snippet *s = *state;
    s->before.fpu.ymm[0].u64[2] = PATTERN;
    s->before.gpr[RAX] = ALL_COMPONENTS;
    s->before.gpr[RBX] = SECOND_PAGE - 576;
    assert_int_equal(SNIPPET_RUN(s, "xsave [rbx]"), VECTOR_BP);
    assert_int_equal(snippet_peek(s, SECOND_PAGE, 8), PATTERN);
    s->before.gpr[RBX] = READ_ONLY_PAGE - 576;
    assert_int_equal(SNIPPET_RUN(s, "xsave [rbx]"), VECTOR_PF);
    snippet_assert_unchanged(s);
}

static void nested_enter_makes_several_accesses(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RBP] = ARENA_DATA + 8;
    s->before.gpr[RSP] = SECOND_PAGE + 8;
    snippet_poke(s, ARENA_DATA, PATTERN, 8);
    assert_int_equal(SNIPPET_RUN(s, "enter 16, 2"), VECTOR_BP);
    assert_int_equal(snippet_peek(s, SECOND_PAGE, 8), ARENA_DATA + 8);
    assert_int_equal(snippet_peek(s, SECOND_PAGE - 8, 8), PATTERN);
    assert_int_equal(snippet_peek(s, SECOND_PAGE - 16, 8), SECOND_PAGE);
    assert_int_equal(s->after.state.gpr[RSP], SECOND_PAGE - 32);
    s->before.gpr[RSP] = ARENA_DATA + 16;
    assert_int_equal(SNIPPET_RUN(s, "enter 16, 2"), VECTOR_PF);
    snippet_assert_unchanged(s);
}

static void masked_moves_touch_only_selected_elements(void **state)
{
    struct snippet *s = *state;
    s->before.fpu.ymm[0].u64[0] = PATTERN;
    s->before.fpu.ymm[1].u64[0] = UINT64_MAX;
    s->before.gpr[RDI] = SECOND_PAGE - 8;
    s->before.gpr[RSI] = UNMAPPED_PAGE - 8;
    assert_int_equal(SNIPPET_RUN(s, "vmaskmovps [rdi], ymm1, ymm0; vpmaskmovq [rdi], ymm1, ymm0;"
                                    "maskmovdqu xmm0, xmm1; vpmaskmovd ymm2, ymm1, [rsi];"
                                    "mov edi, 0; maskmovq mm0, mm1"),
                     VECTOR_BP);
    assert_int_equal(snippet_peek(s, SECOND_PAGE - 8, 8), PATTERN);
    assert_int_equal(page_marks(s, ARENA_DATA), PTE_ACCESSED | PTE_DIRTY);
    assert_int_equal(page_marks(s, SECOND_PAGE), 0);
}

static void a_faulting_masked_store_writes_nothing(void **state)
{
    struct snippet *s = *state;
    memset(s->before.fpu.ymm[0].u8, UINT8_MAX, sizeof(s->before.fpu.ymm[0]));
    s->before.gpr[RDI] = READ_ONLY_PAGE - 8;
    assert_int_equal(SNIPPET_RUN(s, "vmaskmovpd [rdi], ymm0, ymm0"), VECTOR_PF);
    snippet_assert_unchanged(s);
    assert_int_equal(SNIPPET_RUN(s, "maskmovdqu xmm0, xmm0"), VECTOR_PF);
    snippet_assert_unchanged(s);
    assert_int_equal(page_marks(s, READ_ONLY_PAGE - GUEST_PAGE_SIZE), 0);
}

static void gathers_touch_only_selected_elements(void **state)
{
    struct snippet *s = *state;
    s->before.fpu.ymm[1] = (union vector_register){.u64 = {ARENA_DATA, SECOND_PAGE, UNMAPPED_PAGE}};
    s->before.fpu.ymm[2].u64[0] = UINT64_MAX;
    snippet_poke(s, ARENA_DATA, PATTERN, 8);
    assert_int_equal(SNIPPET_RUN(s, "vpgatherqq ymm0, [rax + ymm1], ymm2"), VECTOR_BP);
    assert_int_equal(s->after.state.fpu.ymm[0].u64[0], PATTERN);
    assert_int_equal(page_marks(s, SECOND_PAGE), 0);
    s->before.fpu.ymm[2].u64[2] = UINT64_MAX;
    assert_int_equal(SNIPPET_RUN(s, "vpgatherqq ymm0, [rax + ymm1], ymm2"), VECTOR_PF);
    assert_int_equal(s->after.fault_address, UNMAPPED_PAGE);
    snippet_assert_unchanged(s);
}

static void a_shift_by_zero_keeps_the_flags(void **state)
{
    struct snippet *s = *state;
    const uint64_t after_comparison = FLAG_FIXED | FLAG_CF | FLAG_PF | FLAG_AF | FLAG_SF;
    s->before.gpr[RCX] = 32;
    assert_int_equal(SNIPPET_RUN(s, "cmp eax, 1; shl ebx, 0; sar edx, cl; shld esi, edi, 32"),
                     VECTOR_BP);
    assert_int_equal(s->after.state.rflags, after_comparison);
}

static void a_scan_of_zero_keeps_the_destination(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = s->before.gpr[R9] = PATTERN;
    s->before.rflags |= FLAGS_STATUS & ~FLAG_ZF;
    assert_int_equal(SNIPPET_RUN(s, "bsf eax, ebx; bsr r9, rbx"), VECTOR_BP);
    assert_int_equal(s->after.state.gpr[RAX], PATTERN);
    assert_int_equal(s->after.state.gpr[R9], PATTERN);
    assert_int_equal(s->after.state.rflags, FLAG_FIXED | FLAG_ZF);
}

static void hints_of_absent_extensions_are_nops(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = UNMAPPED_PAGE;
    s->before.gpr[RBX] = ARENA_DATA;
    assert_int_equal(SNIPPET_RUN(s, "endbr64; endbr32; rdsspq rax; bndmk bnd0, [rax];"
                                    "bndcu bnd0, rax; bndmov [rax], bnd0; bndstx [rax], bnd0;"
                                    "cldemote [rax]; prefetcht0 [rax]; prefetchnta [rbx];"
                                    "prefetchw [rbx]"),
                     VECTOR_BP);
    assert_memory_equal(s->after.state.gpr, s->before.gpr, sizeof(s->before.gpr));
    assert_int_equal(page_marks(s, ARENA_DATA), 0);
}

static void xchg_eax_eax_clears_the_upper_half(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = PATTERN;
    assert_int_equal(SNIPPET_RUN(s, "nop; mov rbx, rax; .byte 0x87, 0xc0"), VECTOR_BP);
    assert_int_equal(s->after.state.gpr[RBX], PATTERN);
    assert_int_equal(s->after.state.gpr[RAX], (uint32_t)PATTERN);
}

static void high_bytes_move_to_and_from_memory(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RAX] = PATTERN;
    s->before.gpr[RBP] = ARENA_DATA;
    snippet_poke(s, ARENA_DATA, 0xab, 1);
    assert_int_equal(SNIPPET_RUN(s, "mov [rbp + 1], ah; mov ah, [rbp]; movzx esp, ah"), VECTOR_BP);
    assert_int_equal(snippet_peek(s, ARENA_DATA, 2), 0x77ab);
    assert_int_equal(s->after.state.gpr[RAX], 0x112233445566ab88);
    assert_int_equal(s->after.state.gpr[RSP], 0xab);
}

static void a_sib_without_a_base_ignores_r13(void **state)
{
    struct snippet *s = *state;
    s->before.gpr[RCX] = ARENA_DATA;
    s->before.gpr[R13] = PATTERN;
    /* lea eax, [ecx + 8], with an address-size prefix and REX.B */
    assert_int_equal(SNIPPET_RUN(s, ".byte 0x67, 0x41, 0x8d, 0x04, 0x0d; .long 8"), VECTOR_BP);
    assert_int_equal(s->after.state.gpr[RAX], ARENA_DATA + 8);
}

static void host_extensions_beyond_the_model_are_undefined(void **state)
{
    struct snippet *s = *state;
    assert_int_equal(SNIPPET_RUN(s, "vpaddd zmm0, zmm1, zmm2"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "kmovw k1, eax"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "vaesenc ymm0, ymm1, ymm2"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "vpclmulqdq ymm0, ymm1, ymm2, 0"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "gf2p8mulb xmm0, xmm1"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "extrq xmm0, xmm1"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "xsavec [rsp - 1024]"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "wrpkru"), VECTOR_UD);
    assert_int_equal(SNIPPET_RUN(s, "clzero"), VECTOR_UD);
    snippet_assert_unchanged(s);
}

int run_trap_tests(void)
{
    const struct CMUnitTest traps[] = {
        SNIPPET_TEST(bit_offset_reaches_beyond_the_operand),
        SNIPPET_TEST(bit_offset_is_translated_by_the_guests_tables),
        SNIPPET_TEST(xlat_adds_al_to_the_address),
        SNIPPET_TEST(xsave_reaches_beyond_its_header),
        SNIPPET_TEST(nested_enter_makes_several_accesses),
        SNIPPET_TEST(masked_moves_touch_only_selected_elements),
        SNIPPET_TEST(a_faulting_masked_store_writes_nothing),
        SNIPPET_TEST(gathers_touch_only_selected_elements),
        SNIPPET_TEST(a_shift_by_zero_keeps_the_flags),
        SNIPPET_TEST(a_scan_of_zero_keeps_the_destination),
        SNIPPET_TEST(hints_of_absent_extensions_are_nops),
        SNIPPET_TEST(xchg_eax_eax_clears_the_upper_half),
        SNIPPET_TEST(high_bytes_move_to_and_from_memory),
        SNIPPET_TEST(a_sib_without_a_base_ignores_r13),
        SNIPPET_TEST(host_extensions_beyond_the_model_are_undefined),
    };
    return cmocka_run_group_tests(traps, NULL, NULL);
}
