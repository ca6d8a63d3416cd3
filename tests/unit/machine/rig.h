/*
 * A machine with the test in its CPU's socket: rig.c defines the functions of cpu.h, so the linker
 * leaves the real CPU out. The host's side only keeps what it is given.
 */
#pragma once

#include "base/buffer.h"
#include "machine/machine.h"

#include <elf.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define RIG_MEMORY_SIZE (16 * MIB)
#define RIG_DISK_SIZE (64 * MIB)
#define RIG_KERNEL_ADDRESS MIB
#define RIG_MAX_REQUESTS 1024

struct cpu {
    struct ram *ram;
    struct cpu_board board;
    struct cpu_entry entry;
    enum cpu_exit next_exit;
    uint64_t tsc_offset;
    unsigned resets;
    unsigned nmis;
    bool interrupt_line;
};

/* The smallest kernel. */
struct tiny_elf {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    uint8_t code[16];
};

struct rig {
    struct tiny_elf kernel;
    struct machine_config config;
    struct machine *machine;
    struct cpu *cpu;
    uint64_t now;
    unsigned clock_reads;
    struct buffer console;
    struct buffer frames;
    struct buffer written; /* the data of all disk writes */
    struct disk_request requests[RIG_MAX_REQUESTS];
    size_t request_count;
};

/* A configuration with two disks and a network, which a test may change before rig_start(). */
struct rig *rig_new(void);
struct error *rig_start(struct rig *rig);
void rig_free(struct rig *rig);

/* A cmocka test whose state is a started rig. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)

uint32_t rig_in(struct rig *rig, uint16_t port, unsigned size);
void rig_out(struct rig *rig, uint16_t port, unsigned size, uint32_t value);
uint64_t rig_load(struct rig *rig, gpa_t address, unsigned size);
void rig_store(struct rig *rig, gpa_t address, unsigned size, uint64_t value);
uint64_t rig_rdmsr(struct rig *rig, uint32_t index);
bool rig_wrmsr(struct rig *rig, uint32_t index, uint64_t value);
void *rig_memory(struct rig *rig, gpa_t address);

void rig_enable_apic(struct rig *rig);
void rig_route_pin(struct rig *rig, unsigned pin, uint32_t entry);

/* Acknowledges the pending interrupt and returns its vector, or 0 if the line is low. */
uint8_t rig_take_interrupt(struct rig *rig);
void rig_end_interrupt(struct rig *rig);

/* Frees the error, whose message must contain `text`. */
void assert_error_says(struct error *error, const char *text);
