/*
 * Whether types from outside the guest are those of its kernel. They are compared with the symbols,
 * and with the first task, which the kernel's image holds ready. Types that pass may still differ
 * in a structure that neither shows.
 */
#pragma once

#include "analyzers/linux/kernel.h"

struct error *fit_check(const struct kernel *kernel) MUST_CHECK;
