#include "recorder/terminal.h"

#include <signal.h>
#include <stdatomic.h>
#include <termios.h>
#include <unistd.h>

/* NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): see the header. */
static struct termios original_mode;
static atomic_bool is_raw;
/* NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables) */

/* A terminal that does not control us has no foreground group, and is ours to use. */
static bool in_foreground(void)
{
    pid_t group = tcgetpgrp(STDIN_FILENO);
    return group <= 0 || group == getpgrp();
}

bool terminal_acquire(void)
{
    if (!in_foreground()) {
        return false;
    }
    if (is_raw || tcgetattr(STDIN_FILENO, &original_mode) == 0) {
        struct termios raw = original_mode;
        cfmakeraw(&raw);
        is_raw = true;
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    return true;
}

void terminal_release(void)
{
    if (atomic_exchange(&is_raw, false) && in_foreground()) {
        tcsetattr(STDIN_FILENO, TCSANOW, &original_mode);
    }
}

static void release_and_die(int number)
{
    terminal_release();
    raise(number);
}

static bool kills_by_default(int number)
{
    switch (number) {
    case SIGCHLD:
    case SIGCONT:
    case SIGTSTP:
    case SIGTTIN:
    case SIGTTOU:
    case SIGURG:
    case SIGWINCH:
        return false;
    default:
        return true;
    }
}

void terminal_guard(void)
{
    struct sigaction action = {.sa_handler = release_and_die, .sa_flags = SA_RESETHAND};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction current;
        if (kills_by_default(number) && sigaction(number, NULL, &current) == 0 &&
            current.sa_handler == SIG_DFL) {
            sigaction(number, &action, NULL);
        }
    }
}
