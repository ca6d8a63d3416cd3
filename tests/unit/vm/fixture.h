/* The rig as a cmocka fixture, and the checks that the tests share. */
#pragma once

#include "rig.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIXTURE_RAM_SIZE (16 * GIB) /* hardly any of it is touched */
#define VM_TEST(test) cmocka_unit_test_teardown(test, fixture_stop)

/* Skips the test, with the reason, where /dev/kvm cannot be opened. */
struct rig *fixture_start(void **state, uint64_t seed);
int fixture_stop(void **state);

uint64_t *fixture_word(const struct rig *rig, gpa_t address);

void expect_yield(struct vm_exit exit);
void expect_fault(struct vm_exit exit, enum vector vector);
void expect_page_fault(struct vm_exit exit, gva_t address);
void expect_load(struct rig *rig, gva_t address, uint64_t value);
