/*
 * The firmware and the boot loader. No guest code stands in for them: they write to guest memory
 * what Linux's 64-bit boot protocol asks for, and start the CPU at the kernel's entry.
 */
#pragma once

#include "machine/boot/kernel.h"
#include "machine/machine.h"

struct boot_plan {
    struct kernel kernel;
    gpa_t initrd_address;
};

/* Finds a place for everything, or says why there is none. The plan borrows from `config`. */
struct error *boot_plan(const struct machine_config *config, struct boot_plan *plan) MUST_CHECK;

/* See machine_check_initrd(). */
struct error *boot_check_initrd(const struct machine_config *config,
                                const struct boot_plan *plan) MUST_CHECK;

/* Resets the CPU and loads the guest. Other memory keeps its content, as in a warm reboot. */
void boot_load(const struct machine_config *config, const struct boot_plan *plan, struct cpu *cpu);
