/* Two directory stores, of which the first is on a mock of a mount that hangs. */
#include "base/alloc.h"
#include "base/file.h"
#include "proto/framing.h"
#include "stores/push.h"
#include "stores/ship.h"
#include "stores/stored.h"
#include "stores/watchdog.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOUNT "/mount-that-hangs"
#define PAST_HINT (sizeof(struct preamble) + sizeof(struct hint_block))
#define SHORT_LIMIT (NS_PER_SECOND / 10)
#define NEVER (3600 * NS_PER_SECOND)
#define POLL_MICROSECONDS 1000
#define SLOW_MICROSECONDS 300000
/* Without the deadlines these tests would never end. */
#define ALARM_SECONDS 120

enum call {
    CALL_LIST = 1,
    CALL_READ = 2,
    CALL_SYNC = 4,
};

/* The linker's wrappers pass no context. */
static struct {
    atomic_uint hanging; /* calls that do not return while they are in this set */
    atomic_uint stuck;   /* threads in those */
    atomic_bool syncs_slowly;
    atomic_bool loses_names; /* syncing a directory fails */
    uint64_t next_limit;     /* for the next store, or 0 for its own */
} mount;

static void pass(enum call call, const char *path)
{
    if (strstr(path, MOUNT)) {
        mount.stuck++;
        while (mount.hanging & call) {
            usleep(POLL_MICROSECONDS);
        }
        if (call == CALL_SYNC && mount.syncs_slowly && strstr(path, ".partial")) {
            usleep(SLOW_MICROSECONDS);
        }
        mount.stuck--;
    }
}

static void pass_descriptor(enum call call, int fd)
{
    char link[PATH_MAX];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof(path) - 1) > 0) {
        pass(call, path);
    }
}

#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(fsync);
WRAPPED(opendir);
WRAPPED(file_read_some);
WRAPPED(watchdog_create);

int __wrap_fsync(int fd)
{
    pass_descriptor(CALL_SYNC, fd);
    struct stat file;
    if (mount.loses_names && fstat(fd, &file) == 0 && S_ISDIR(file.st_mode)) {
        errno = EIO;
        return -1;
    }
    return 0;
}

DIR *__wrap_opendir(const char *path)
{
    pass(CALL_LIST, path);
    return __real_opendir(path);
}

struct error *__wrap_file_read_some(int fd, const char *name, uint64_t offset, void *data,
                                    size_t size, size_t *count)
{
    pass_descriptor(CALL_READ, fd);
    return __real_file_read_some(fd, name, offset, data, size, count);
}

struct store *__wrap_watchdog_create(struct store *inner, uint64_t limit)
{
    limit = mount.next_limit ?: limit;
    mount.next_limit = 0;
    return __real_watchdog_create(inner, limit);
}

struct rig {
    char *directory;
    int fd;
    struct buffer file;
    struct store_set stores;
    struct ship_progress progress;
};

static void open_stores(struct rig *rig, uint64_t limit)
{
    store_set_close(&rig->stores);
    char *urls = alloc_format("file://%s" MOUNT ",file://%s/sound", rig->directory, rig->directory);
    mount.next_limit = limit;
    assert_null(store_set_add(&rig->stores, urls));
    free(urls);
}

static int set_up(void **state)
{
    struct rig *rig = *state = alloc_zeroed(sizeof(*rig));
    rig->directory = alloc_format("%s/hanging-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    assert_non_null(mkdtemp(rig->directory));
    rig->fd = open(RECORDING, O_RDONLY);
    assert_null(file_load(RECORDING, "recording", MIB, &rig->file));
    open_stores(rig, SHORT_LIMIT);
    return 0;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file;
    (void)type;
    (void)place;
    return remove(path);
}

/* Requests that still hang outlive their store, and then go on. */
static int tear_down(void **state)
{
    struct rig *rig = *state;
    store_set_close(&rig->stores);
    mount.hanging = 0;
    mount.syncs_slowly = false;
    mount.loses_names = false;
    while (mount.stuck || nftw(rig->directory, remove_entry, 2, FTW_DEPTH | FTW_PHYS) != 0) {
        usleep(POLL_MICROSECONDS);
    }
    close(rig->fd);
    buffer_free(&rig->file);
    free(rig->directory);
    free(rig);
    return 0;
}

/* On a busy host a request can miss its deadline before it has begun. */
static void await_stuck(void)
{
    while (!mount.stuck) {
        usleep(POLL_MICROSECONDS);
    }
}

static struct error *push(struct rig *rig, unsigned copies, uint64_t timeout)
{
    struct push_settings settings = {{&rig->stores, copies, NULL}, timeout, .remedy = "so on"};
    return push_file(rig->fd, RECORDING, &settings, &(struct push_result){0});
}

static void assert_holds(const struct rig *rig, const struct store_set *stores)
{
    struct stored *stored = stored_create(stores, NULL);
    uint8_t *bytes = alloc_zeroed(rig->file.size);
    assert_null(stored_refresh(stored));
    assert_int_equal(stored_size(stored), rig->file.size);
    assert_null(stored_read(stored, 0, bytes, rig->file.size));
    assert_memory_equal(bytes + PAST_HINT, rig->file.data + PAST_HINT, rig->file.size - PAST_HINT);
    free(bytes);
    stored_destroy(stored);
}

/* With its own deadline, which a busy host does not miss. */
static void assert_holds_alone(struct rig *rig, size_t store)
{
    open_stores(rig, 0);
    assert_holds(rig, &(struct store_set){{rig->stores.items[store]}, .count = 1});
}

static void push_goes_on_to_the_other_store(void **state)
{
    struct rig *rig = *state;
    mount.hanging = CALL_LIST | CALL_SYNC;
    assert_null(push(rig, 1, NEVER));
    await_stuck();
    assert_holds_alone(rig, 1);
}

static void push_gives_up_in_its_own_time(void **state)
{
    struct rig *rig = *state;
    open_stores(rig, NEVER);
    mount.hanging = CALL_SYNC;
    struct error *error = push(rig, 2, SHORT_LIMIT);
    assert_non_null(error);
    assert_non_null(strstr(error->message, "is not all stored"));
    error_free(error);
}

static void a_mount_that_misses_every_deadline_still_gets_all(void **state)
{
    struct rig *rig = *state;
    mount.syncs_slowly = true;
    assert_null(push(rig, 2, NEVER));
    assert_holds_alone(rig, 0);
}

static int add_empty(struct store *store)
{
    struct error *error = store_add(store, "object", &(struct buffer){0});
    int number = error ? error->number : 0;
    error_free(error);
    return number;
}

/* The sender takes EEXIST for a copy, and --keep may then drop its own. */
static void an_object_is_there_only_once_its_name_is_durable(void **state)
{
    struct store *store = ((struct rig *)*state)->stores.items[1];
    mount.loses_names = true;
    assert_int_equal(add_empty(store), EIO);
    assert_int_equal(add_empty(store), EIO);
    mount.loses_names = false;
    assert_int_equal(add_empty(store), EEXIST);
}

/* The mount comes back once it has been reported. */
static bool await_failure(void *context, uint64_t timeout)
{
    const struct rig *rig = context;
    usleep(timeout / 1000);
    if (!rig->progress.failing_stores) {
        return false;
    }
    assert_int_equal(rig->progress.failing_stores, 1);
    assert_int_equal(rig->progress.shipped, 0);
    assert_int_not_equal(rig->progress.waiting_since, 0);
    mount.hanging = 0;
    return true;
}

static void note_progress(void *context, const struct ship_progress *progress)
{
    ((struct rig *)context)->progress = *progress;
}

static void shipping_reports_the_lag_and_catches_up(void **state)
{
    struct rig *rig = *state;
    mount.hanging = CALL_SYNC;
    struct ship_settings settings = {.placement = {&rig->stores, 2, NULL},
                                     .interval = SHORT_LIMIT / 10,
                                     .timeout = NEVER,
                                     .await_end = await_failure,
                                     .report = note_progress,
                                     .context = rig};
    assert_null(ship_file(rig->fd, RECORDING, &settings));
    assert_int_equal(rig->progress.shipped, rig->file.size);
    assert_holds_alone(rig, 0);
}

static void a_reader_uses_the_other_copy(void **state)
{
    struct rig *rig = *state;
    open_stores(rig, 0);
    /* The older copy is tried first. */
    struct store_set both = rig->stores;
    rig->stores.count = 1;
    assert_null(push(rig, 1, NEVER));
    rig->stores = both;
    assert_null(push(rig, 2, NEVER));
    const enum call calls[] = {CALL_READ, CALL_LIST};
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        open_stores(rig, SHORT_LIMIT);
        mount.hanging |= calls[i];
        assert_holds(rig, &rig->stores);
    }
    await_stuck();
}

int main(void)
{
    alarm(ALARM_SECONDS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(push_goes_on_to_the_other_store, set_up, tear_down),
        cmocka_unit_test_setup_teardown(push_gives_up_in_its_own_time, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_mount_that_misses_every_deadline_still_gets_all, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(an_object_is_there_only_once_its_name_is_durable, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(shipping_reports_the_lag_and_catches_up, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_reader_uses_the_other_copy, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
