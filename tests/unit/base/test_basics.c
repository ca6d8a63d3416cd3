/* Buffers, cursors and errors. */
#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"

#include <errno.h>
#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static void a_buffer_keeps_its_content_as_it_grows(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    for (uint32_t i = 0; i < 10000; i++) {
        buffer_append(&buffer, &i, sizeof(i));
    }
    buffer_consume(&buffer, 100 * sizeof(uint32_t));
    assert_int_equal(buffer.size, 9900 * sizeof(uint32_t));
    for (uint32_t i = 0; i < 9900; i++) {
        assert_int_equal(((uint32_t *)buffer.data)[i], i + 100);
    }
    buffer_free(&buffer);
    assert_int_equal(buffer.size, 0);
}

static void formatted_pieces_join_into_a_string(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    buffer_append_format(&buffer, "%s", "");
    buffer_append_format(&buffer, "%d-", 12);
    buffer_append_format(&buffer, "%4s", "ab");
    char *text = buffer_take_string(&buffer);
    assert_string_equal(text, "12-  ab");
    assert_null(buffer.data);
    free(text);
}

static void an_empty_buffer_takes_every_call(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    buffer_append(&buffer, NULL, 0);
    buffer_consume(&buffer, 0);
    assert_non_null(buffer_extend(&buffer, 0));
    char *text = buffer_take_string(&buffer);
    assert_string_equal(text, "");
    free(text);
}

static void a_cursor_reads_unaligned_little_endian(void **state)
{
    (void)state;
    const uint8_t bytes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    struct cursor cursor = cursor_over(bytes, sizeof(bytes));
    assert_int_equal(cursor_u8(&cursor), 0x01);
    assert_int_equal(cursor_u16(&cursor), 0x0302);
    assert_int_equal(cursor_u32(&cursor), 0x07060504);
    assert_int_equal(cursor_u64(&cursor), 0x0f0e0d0c0b0a0908);
    assert_int_equal(cursor_remaining(&cursor), 0);
    cursor_seek(&cursor, 13);
    assert_ptr_equal(cursor_take(&cursor, 2), bytes + 13);
    assert_false(cursor.failed);
}

static void a_cursor_stays_failed(void **state)
{
    (void)state;
    struct cursor cursor = cursor_over("abc", 3);
    assert_int_equal(cursor_u32(&cursor), 0);
    cursor_seek(&cursor, 0);
    assert_int_equal(cursor_u8(&cursor), 0);
    assert_null(cursor_take(&cursor, 0));
    assert_int_equal(cursor_remaining(&cursor), 0);
    assert_true(cursor.failed);
}

static void huge_sizes_do_not_wrap_a_cursor(void **state)
{
    (void)state;
    struct cursor cursor = cursor_over("abc", 3);
    cursor_seek(&cursor, 2);
    assert_null(cursor_take(&cursor, UINT64_MAX));
    cursor = cursor_over("abc", 3);
    cursor_seek(&cursor, 3);
    assert_false(cursor.failed);
    cursor_seek(&cursor, 4);
    assert_true(cursor.failed);
}

static void context_goes_in_front_of_the_cause(void **state)
{
    (void)state;
    struct error *error =
        error_wrap(error_from_errno(ENOENT, "cannot open %s", "50%s"), "disk %d", 2);
    assert_string_equal(error->message, "disk 2: cannot open 50%s: No such file or directory");
    assert_int_equal(error->kind, ERROR_FAILED);
    error_free(error);
    assert_null(error_wrap(NULL, "nothing went wrong"));
}

static void the_first_error_wins_and_keeps_its_kind(void **state)
{
    (void)state;
    struct error *first = error_wrap(error_new(ERROR_DAMAGED, "first"), "wrapped");
    assert_ptr_equal(error_first(first, error_new(ERROR_USAGE, "second")), first);
    assert_ptr_equal(error_first(NULL, first), first);
    assert_int_equal(first->kind, ERROR_DAMAGED);
    error_free(first);
    assert_null(error_first(NULL, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_keeps_its_content_as_it_grows),
        cmocka_unit_test(formatted_pieces_join_into_a_string),
        cmocka_unit_test(an_empty_buffer_takes_every_call),
        cmocka_unit_test(a_cursor_reads_unaligned_little_endian),
        cmocka_unit_test(a_cursor_stays_failed),
        cmocka_unit_test(huge_sizes_do_not_wrap_a_cursor),
        cmocka_unit_test(context_goes_in_front_of_the_cause),
        cmocka_unit_test(the_first_error_wins_and_keeps_its_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
