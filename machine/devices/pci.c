#include "machine/devices/pci.h"

#include <assert.h>
#include <string.h>

#define COMMAND_BITS (PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE)

void pci_define(struct pci_function *function, unsigned offset, unsigned size, uint32_t value,
                uint32_t writable)
{
    assert(size <= sizeof(value) && offset + size <= PCI_CFG_SPACE_SIZE);
    memcpy(function->config + offset, &value, size);
    memcpy(function->writable + offset, &writable, size);
}

void pci_init(struct pci_function *function, struct pci_identity identity)
{
    *function = (struct pci_function){.capabilities_end = PCI_STD_HEADER_SIZEOF};
    pci_define(function, PCI_VENDOR_ID, 2, identity.vendor, 0);
    pci_define(function, PCI_DEVICE_ID, 2, identity.device, 0);
    pci_define(function, PCI_REVISION_ID, 1, identity.revision, 0);
    pci_define(function, PCI_CLASS_DEVICE, 2, identity.class, 0);
    pci_define(function, PCI_CACHE_LINE_SIZE, 1, 0, UINT8_MAX);
    pci_define(function, PCI_LATENCY_TIMER, 1, 0, UINT8_MAX);
    pci_define(function, PCI_SUBSYSTEM_VENDOR_ID, 2, identity.vendor, 0);
    pci_define(function, PCI_SUBSYSTEM_ID, 2, identity.device, 0);
}

void pci_add_bar(struct pci_function *function, uint32_t address, uint32_t size)
{
    function->bar_size = size;
    pci_define(function, PCI_BASE_ADDRESS_0, 4, address, ~(size - 1));
    pci_define(function, PCI_COMMAND, 2, PCI_COMMAND_MEMORY, COMMAND_BITS);
}

uint8_t pci_add_capability(struct pci_function *function, const void *capability, size_t size)
{
    uint8_t offset = function->capabilities_end;
    assert(size % 4 == 0 && offset + size < PCI_CFG_SPACE_SIZE);
    memcpy(function->config + offset, capability, size);
    if (function->last_capability) {
        function->config[function->last_capability + PCI_CAP_LIST_NEXT] = offset;
    } else {
        function->config[PCI_CAPABILITY_LIST] = offset;
        pci_define(function, PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0);
    }
    function->last_capability = offset;
    function->capabilities_end += size;
    return offset;
}

uint32_t pci_read(const struct pci_function *function, unsigned offset, unsigned size)
{
    uint32_t value = size_mask(size);
    if (offset + size <= PCI_CFG_SPACE_SIZE) {
        memcpy(&value, function->config + offset, size);
    }
    return value;
}

void pci_write(struct pci_function *function, unsigned offset, unsigned size, uint32_t value)
{
    for (unsigned i = offset; i < offset + size && i < PCI_CFG_SPACE_SIZE; i++, value >>= 8) {
        uint8_t writable = function->writable[i];
        function->config[i] = (function->config[i] & ~writable) | (value & writable);
    }
}

bool pci_decodes(const struct pci_function *function, gpa_t address, uint32_t *offset)
{
    uint64_t distance = address - pci_read(function, PCI_BASE_ADDRESS_0, 4);
    *offset = distance;
    return (function->config[PCI_COMMAND] & PCI_COMMAND_MEMORY) && distance < function->bar_size;
}

bool pci_is_bus_master(const struct pci_function *function)
{
    return function->config[PCI_COMMAND] & PCI_COMMAND_MASTER;
}
