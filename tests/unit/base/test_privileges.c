/* The privileges are those of a child process. */
#include "base/privileges.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define CANNOT_CHANGE_USER 255

/* Returns the signal that the kernel would then send at the parent's death. */
static int become_nobody(void)
{
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
    if (geteuid() != 0 || privileges_choose_user("nobody")) {
        return CANNOT_CHANGE_USER;
    }
    int number = 0;
    if (!privileges_drop() && geteuid() != 0) {
        prctl(PR_GET_PDEATHSIG, &number, 0L, 0L, 0L);
    }
    return number;
}

static void a_process_still_ends_with_its_parent_as_another_user(void **state)
{
    (void)state;
    pid_t child = fork();
    if (!child) {
        _exit(become_nobody());
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    if (WEXITSTATUS(status) == CANNOT_CHANGE_USER) {
        print_message("skipped, since this process cannot become the user nobody\n");
        skip();
    }
    assert_int_equal(WEXITSTATUS(status), SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_still_ends_with_its_parent_as_another_user),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
