#include "fixture.h"

#include "base/alloc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct rig *fixture_start(void **state, uint64_t seed)
{
    int kvm = open("/dev/kvm", O_RDWR);
    if (kvm < 0) {
        print_message("cannot open /dev/kvm: %s\n", strerror(errno));
        skip();
    }
    close(kvm);
    struct rig *rig = *state = alloc_zeroed(sizeof(*rig));
    struct error *error = rig_create(rig, FIXTURE_RAM_SIZE, seed);
    if (error) {
        fail_msg("%s", error->message);
    }
    return rig;
}

int fixture_stop(void **state)
{
    if (*state) {
        rig_destroy(*state);
        free(*state);
        *state = NULL;
    }
    return 0;
}

uint64_t *fixture_word(const struct rig *rig, gpa_t address)
{
    return (uint64_t *)ram_at(&rig->ram, address, sizeof(uint64_t));
}

void expect_yield(struct vm_exit exit)
{
    assert_int_equal(exit.kind, VM_YIELDED);
}

void expect_fault(struct vm_exit exit, enum vector vector)
{
    assert_int_equal(exit.kind, VM_FAULTED);
    assert_int_equal(exit.vector, vector);
}

void expect_page_fault(struct vm_exit exit, gva_t address)
{
    if (exit.kind != VM_FAULTED || exit.vector != VECTOR_PF || exit.address != address) {
        fail_msg("expected a page fault at %#lx; got exit %d, vector %d, address %#lx", address,
                 exit.kind, exit.vector, exit.address);
    }
}

void expect_load(struct rig *rig, gva_t address, uint64_t value)
{
    expect_yield(rig_run(rig, program_load, address));
    assert_int_equal(rig->context->gpr[RAX], value);
}
