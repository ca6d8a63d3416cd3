/* Prints what the VM's operations cost on this host: the table in docs/kvm-vm.md. */
#include "base/clock.h"
#include "machine/kvm/vm_stubs.h"
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE GUEST_PAGE_SIZE
#define LARGE VM_LARGE_PAGE_SIZE
#define DATA GIB
#define RAM_SIZE (256 * MIB)
#define SAMPLES 101

/* Sets the scene for one sample, and returns how long the part that is measured took. */
typedef uint64_t experiment(struct rig *rig, uint64_t parameter);

static uint64_t time_run(struct rig *rig, const uint8_t *program, gva_t address)
{
    uint64_t start = clock_monotonic();
    if (rig_run(rig, program, address).kind == VM_FAILED) {
        abort();
    }
    return clock_monotonic() - start;
}

static void map_range(struct rig *rig, uint64_t size, uint64_t page_size, bool is_writable)
{
    for (uint64_t offset = 0; offset < size; offset += page_size) {
        rig_map(rig, DATA + offset, offset, page_size, is_writable);
    }
}

static uint64_t time_touches(struct rig *rig, uint64_t size)
{
    rig->context->gpr[RCX] = size / PAGE;
    rig->context->gpr[RSI] = PAGE;
    return time_run(rig, program_sum, DATA);
}

static uint64_t yield(struct rig *rig, uint64_t space_count)
{
    rig->space = (rig->space + 1) % space_count;
    return time_run(rig, program_yield, 0);
}

static uint64_t fault(struct rig *rig, uint64_t address)
{
    return time_run(rig, program_load, address);
}

static uint64_t protect(struct rig *rig, uint64_t count)
{
    map_range(rig, count * PAGE, PAGE, true);
    time_touches(rig, count * PAGE);
    map_range(rig, count * PAGE, PAGE, false);
    return time_run(rig, program_yield, 0);
}

static uint64_t clear(struct rig *rig, uint64_t size)
{
    map_range(rig, size, PAGE, true);
    time_touches(rig, size);
    page_tables_clear(rig->tables, rig->space);
    return time_run(rig, program_yield, 0);
}

static uint64_t touch(struct rig *rig, uint64_t size, uint64_t page_size)
{
    page_tables_clear(rig->tables, rig->space);
    map_range(rig, size, page_size, true);
    time_run(rig, program_yield, 0);
    return time_touches(rig, size);
}

static uint64_t touch_small(struct rig *rig, uint64_t size)
{
    return touch(rig, size, PAGE);
}

static uint64_t touch_large(struct rig *rig, uint64_t size)
{
    return touch(rig, size, LARGE);
}

static uint64_t touch_alone(struct rig *rig, uint64_t address)
{
    rig_map(rig, address, 0, PAGE, true);
    uint64_t time = time_run(rig, program_load, address);
    page_tables_unmap(rig->tables, rig->space, address, PAGE);
    time_run(rig, program_yield, 0);
    return time;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void report(struct rig *rig, const char *name, experiment *measure, uint64_t parameter)
{
    uint64_t times[SAMPLES];
    rig->space = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        times[i] = measure(rig, parameter);
    }
    qsort(times, SAMPLES, sizeof(times[0]), compare);
    uint64_t median = times[SAMPLES / 2];
    printf("%9.1f us  %s\n", (double)median / 1000, name);
}

int main(void)
{
    struct rig rig;
    struct error *error = rig_create(&rig, RAM_SIZE, 0);
    if (error) {
        fprintf(stderr, "%s\n", error->message);
        return EXIT_FAILURE;
    }
    memset(rig.ram.bytes, 1, RAM_SIZE);
    report(&rig, "a round trip", yield, 1);
    report(&rig, "ending in a page fault", fault, 0);
    report(&rig, "in the other of 2 spaces", yield, 2);
    report(&rig, "in the next of 16 spaces", yield, VM_SPACE_COUNT);
    report(&rig, "touching 1 new page", touch_alone, DATA);
    report(&rig, "after changing 1 page", protect, 1);
    report(&rig, "after changing 100 pages", protect, 100);
    report(&rig, "after changing too many to list", protect, STUB_REWRITE_COUNT + 1);
    report(&rig, "after clearing a space of 4096 pages", clear, 4096 * PAGE);
    report(&rig, "touching 4096 new pages", touch_small, 4096 * PAGE);
    report(&rig, "touching the same in 8 large pages", touch_large, 4096 * PAGE);
    rig_destroy(&rig);
    return EXIT_SUCCESS;
}
