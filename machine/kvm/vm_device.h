/* What the VM asks of /dev/kvm: memory slots, and one processor. Private to the VM. */
#pragma once

#include "base/error.h"
#include "base/guest.h"

#include <linux/kvm.h>

enum vm_slot {
    VM_SLOT_LOW_RAM,
    VM_SLOT_HIGH_RAM,
    VM_SLOT_TABLES,
    VM_SLOT_PRIVATE,
    VM_SLOT_COUNT,
};

struct vm_device {
    int kvm_fd;
    int vm_fd;
    int vcpu_fd;
    struct kvm_run *run;
    struct kvm_userspace_memory_region slots[VM_SLOT_COUNT];
};

/* Makes a VM whose processor has the host's features. Close it even after an error. */
struct error *vm_device_open(struct vm_device *device) MUST_CHECK;
void vm_device_close(struct vm_device *device);

struct error *vm_device_add_memory(struct vm_device *device, enum vm_slot slot, gpa_t address,
                                   const void *bytes, uint64_t size) MUST_CHECK;

struct error *vm_device_set_system_registers(struct vm_device *device,
                                             const struct kvm_sregs *registers) MUST_CHECK;

/* The functions below work inside the sandbox. Those that can fail return whether they worked. */

bool vm_device_get_system_registers(struct vm_device *device,
                                    struct kvm_sregs *registers) MUST_CHECK;

/* Makes KVM forget whatever it derived from the slot's contents. */
bool vm_device_renew_memory(struct vm_device *device, enum vm_slot slot) MUST_CHECK;

/* The next run starts from these registers, instead of where the last one ended. */
void vm_device_redirect(struct vm_device *device, const struct kvm_regs *registers,
                        const struct kvm_sregs *system_registers);

/* Runs until the processor uses an I/O port. Any other end is a failure. */
bool vm_device_run(struct vm_device *device) MUST_CHECK;
