/*
 * Inline code for the usual case of the handlers that run most often: a short rep movs or stos,
 * swapgs, and pop rsp. Every other case still goes to the handler.
 */
#pragma once

#include "machine/cpu/soft/translation.h"

/* Returns false, with nothing emitted, if the current instruction has no shortcut. */
bool emit_shortcut(struct translation *t, insn_handler *handler);
