#include "support.h"

#include "base/alloc.h"
#include "base/file.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void expect_success(struct error *error)
{
    if (error) {
        fail_msg("unexpected error: %s", error->message);
    }
}

void expect_error(struct error *error, enum error_kind kind, const char *text)
{
    if (!error) {
        fail_msg("no error, where one with '%s' was expected", text);
    } else if (error->kind != kind || !strstr(error->message, text)) {
        fail_msg("expected status %d and '%s', got status %d and '%s'", kind, text, error->kind,
                 error->message);
    }
    error_free(error);
}

int enter_scratch_directory(void **state)
{
    const char *parent = getenv("TMPDIR");
    char *path = alloc_format("%s/recount-test-XXXXXX", parent ? parent : "/tmp");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int leave_scratch_directory(void **state)
{
    int result = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

void save_file(const char *path, const void *data, size_t size)
{
    unlink(path);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

struct buffer load_file(const char *path)
{
    struct buffer content = {0};
    expect_success(file_load(path, "file", GIB, &content));
    return content;
}

/* A linear congruential generator with Knuth's constants, whose high bits are the good ones. */
uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *seed >> 24;
}

void fill_random(uint64_t *seed, void *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        ((uint8_t *)data)[i] = next_random(seed) >> 16;
    }
}
