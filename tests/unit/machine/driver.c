#include "driver.h"

#include <linux/pci_regs.h>
#include <string.h>

#define ECAM 0xe0000000
#define RINGS (2 * MIB)
#define RINGS_SIZE (16 * KIB)

static void find_registers(struct driver *driver)
{
    struct rig *rig = driver->rig;
    gpa_t bar = rig_load(rig, driver->config + PCI_BASE_ADDRESS_0, 4);
    unsigned next = rig_load(rig, driver->config + PCI_CAPABILITY_LIST, 1);
    while (next) {
        gpa_t capability = driver->config + next;
        if (rig_load(rig, capability, 1) == PCI_CAP_ID_MSIX) {
            driver->msix_table = bar + rig_load(rig, capability + PCI_MSIX_TABLE, 4);
            rig_store(rig, capability + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE);
        } else {
            driver->regions[rig_load(rig, capability + VIRTIO_PCI_CAP_CFG_TYPE, 1)] =
                bar + rig_load(rig, capability + VIRTIO_PCI_CAP_OFFSET, 4);
        }
        next = rig_load(rig, capability + PCI_CAP_LIST_NEXT, 1);
    }
}

void driver_set(struct driver *driver, unsigned common_offset, unsigned size, uint32_t value)
{
    rig_store(driver->rig, driver->regions[VIRTIO_PCI_CAP_COMMON_CFG] + common_offset, size, value);
}

static void set_up_queue(struct driver *driver, unsigned queue)
{
    char *memory = rig_memory(driver->rig, driver->rings);
    memset(memory, 0, RINGS_SIZE);
    vring_init(&driver->ring, DRIVER_QUEUE_SIZE, memory, GUEST_PAGE_SIZE);
    driver_set(driver, VIRTIO_PCI_COMMON_Q_SELECT, 2, queue);
    driver_set(driver, VIRTIO_PCI_COMMON_Q_MSIX, 2, 0);
    driver_set(driver, VIRTIO_PCI_COMMON_Q_DESCLO, 4, driver->rings);
    driver_set(driver, VIRTIO_PCI_COMMON_Q_AVAILLO, 4,
               driver->rings + ((char *)driver->ring.avail - memory));
    driver_set(driver, VIRTIO_PCI_COMMON_Q_USEDLO, 4,
               driver->rings + ((char *)driver->ring.used - memory));
    driver_set(driver, VIRTIO_PCI_COMMON_Q_ENABLE, 2, 1);
}

struct driver driver_open(struct rig *rig, unsigned slot, unsigned queue)
{
    struct driver driver = {
        .rig = rig, .config = ECAM + (slot << 15), .rings = RINGS + slot * RINGS_SIZE};
    rig_enable_apic(rig);
    rig_store(rig, driver.config + PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    find_registers(&driver);
    rig_store(rig, driver.msix_table, 8, 0xfee00000);
    rig_store(rig, driver.msix_table + PCI_MSIX_ENTRY_DATA, 8, DRIVER_VECTOR);

    driver_set(&driver, VIRTIO_PCI_COMMON_STATUS, 1, 0);
    driver_set(&driver, VIRTIO_PCI_COMMON_GFSELECT, 4, 1);
    driver_set(&driver, VIRTIO_PCI_COMMON_GF, 4, BIT(VIRTIO_F_VERSION_1 - 32));
    set_up_queue(&driver, queue);
    driver_set(&driver, VIRTIO_PCI_COMMON_STATUS, 1,
               VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    return driver;
}

void driver_offer(struct driver *driver, uint16_t head)
{
    driver->ring.avail->ring[driver->ring.avail->idx++ % DRIVER_QUEUE_SIZE] = head;
    rig_store(driver->rig, driver->regions[VIRTIO_PCI_CAP_NOTIFY_CFG], 2, 0);
}

bool driver_needs_reset(struct driver *driver)
{
    gpa_t status = driver->regions[VIRTIO_PCI_CAP_COMMON_CFG] + VIRTIO_PCI_COMMON_STATUS;
    return rig_load(driver->rig, status, 1) & VIRTIO_CONFIG_S_NEEDS_RESET;
}
