/* Each action runs in a child process, and touches only what that process made. */
#include "base/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum outcome {
    ALLOWED = 10,
    DENIED,
    FAILED_OTHERWISE,
    NO_SANDBOX,
};

/* Returns a negative number and sets errno on failure. `file` is an open temporary file. */
typedef int action(int file);

static enum outcome attempt(enum sandbox_profile profile, action *act)
{
    int file = memfd_create("scratch", 0);
    struct error *error = sandbox_enter(profile);
    if (error) {
        puts(error->message);
        fflush(stdout);
        return NO_SANDBOX;
    }
    if (act(file) >= 0) {
        return ALLOWED;
    }
    return errno == EPERM ? DENIED : FAILED_OTHERWISE;
}

/* `least` is the first profile that allows the action, or NEVER. */
#define NEVER (SANDBOX_RECORD_NETWORK + 1)
static void assert_allowed_from(unsigned least, action *act)
{
    for (unsigned profile = SANDBOX_REPLAY; profile < NEVER; profile++) {
        fflush(stdout);
        pid_t child = fork();
        if (!child) {
            _exit(attempt(profile, act));
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(WIFEXITED(status));
        if (WEXITSTATUS(status) == NO_SANDBOX) {
            skip();
        }
        assert_int_equal(WEXITSTATUS(status), profile >= least ? ALLOWED : DENIED);
    }
}

static void *allocate(void *unused)
{
    (void)unused;
    return realloc(malloc(MIB), 64 * MIB);
}

static int do_ordinary_work(int file)
{
    pthread_t thread;
    void *memory = NULL;
    if (pthread_create(&thread, NULL, allocate, NULL) || pthread_join(thread, &memory) || !memory ||
        raise(SIGURG)) {
        return -1;
    }
    free(memory);
    return (int)pwrite(file, "x", 1, 0);
}

static int flush_file(int file)
{
    return fdatasync(file);
}

static int make_ip_socket(int file)
{
    (void)file;
    return socket(AF_INET, SOCK_STREAM, 0);
}

static int make_unix_socket(int file)
{
    (void)file;
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

static int reopen(int file, int flags)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    return open(path, flags);
}

static int open_to_read(int file)
{
    return reopen(file, O_RDONLY);
}

static int open_to_write(int file)
{
    return reopen(file, O_WRONLY);
}

static int open_to_truncate(int file)
{
    return reopen(file, O_RDONLY | O_TRUNC);
}

static int start_process(int file)
{
    (void)file;
    pid_t child = fork();
    if (!child) {
        _exit(0);
    }
    return child;
}

static int run_program(int file)
{
    (void)file;
    return execl("/bin/true", "true", NULL);
}

static void ordinary_work_is_allowed(void **state)
{
    (void)state;
    assert_allowed_from(SANDBOX_REPLAY, do_ordinary_work);
    assert_allowed_from(SANDBOX_RECORD, flush_file);
}

static void only_a_networked_guest_gets_sockets(void **state)
{
    (void)state;
    assert_allowed_from(SANDBOX_RECORD_NETWORK, make_ip_socket);
    assert_allowed_from(NEVER, make_unix_socket);
}

static void no_file_can_be_opened_to_change_it(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    assert_allowed_from(SANDBOX_REPLAY, open_to_read);
#else
    assert_allowed_from(SANDBOX_RECORD_NETWORK, open_to_read);
#endif
    assert_allowed_from(NEVER, open_to_write);
    assert_allowed_from(NEVER, open_to_truncate);
}

static void no_program_can_be_started(void **state)
{
    (void)state;
    assert_allowed_from(NEVER, start_process);
    assert_allowed_from(NEVER, run_program);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_work_is_allowed),
        cmocka_unit_test(only_a_networked_guest_gets_sockets),
        cmocka_unit_test(no_file_can_be_opened_to_change_it),
        cmocka_unit_test(no_program_can_be_started),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
