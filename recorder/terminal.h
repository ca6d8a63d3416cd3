/*
 * Raw mode for the terminal on stdin. A process has one such terminal, and a signal handler must be
 * able to restore it, so this module keeps the program's only global state.
 */
#pragma once

#include "base/util.h"

/* Has every signal that would kill the process restore the terminal first. */
void terminal_guard(void);

/* Enters raw mode, or enters it again after a stop. False while we are a background job. */
bool terminal_acquire(void);

/* Restores the mode that the terminal had, if it is raw. */
void terminal_release(void);
