#include "analyzers/linux/content/block_device.h"

#include "analyzers/linux/content/page_cache.h"
#include "replayer/disk_view.h"

#include <stdlib.h>
#include <string.h>

#define PCI_NAME_PREFIX "0000:00:"
#define PCI_NAME_EXAMPLE PCI_NAME_PREFIX "03.0"

/* Names such as vda depend on the order of probing, so a disk is known by its place on the bus. */
static bool find_pci_slot(struct peek *peek, gva_t bdev, unsigned *slot)
{
    gva_t whole = peek_get(peek, peek_get(peek, bdev, PART_BDEV_DISK), PART_DISK_WHOLE);
    gva_t virtio = peek_get(peek, whole, PART_BDEV_PARENT);
    gva_t pci = virtio ? peek_get(peek, virtio, PART_DEVICE_PARENT) : 0;
    if (!pci) {
        return false;
    }
    char name[sizeof(PCI_NAME_EXAMPLE)] = "";
    peek_read(peek, peek_get(peek, pci, PART_DEVICE_NAME), name, sizeof(name) - 1);
    *slot = strtoul(name + strlen(PCI_NAME_PREFIX), NULL, 16);
    return strncmp(name, PCI_NAME_PREFIX, strlen(PCI_NAME_PREFIX)) == 0;
}

void block_device_find(struct peek *peek, gva_t super, struct block_device *device)
{
    *device = (struct block_device){0};
    gva_t bdev = peek_get(peek, super, PART_SUPER_DEVICE);
    unsigned slot;
    if (!find_pci_slot(peek, bdev, &slot) ||
        !replay_view_disk(kernel_replay(peek->content->kernel), slot, &device->disk)) {
        peek_fail(peek, "it is not all in memory, and its file system is on a loop, mapped or "
                        "other device that is not a disk of the machine");
        return;
    }
    uint64_t sector = peek_get(peek, bdev, PART_BDEV_START);
    device->start = min_u64(sector, device->disk.size / SECTOR_SIZE) * SECTOR_SIZE;
    device->size = device->disk.size - device->start;
    gva_t bdev_inode = peek_container(peek, bdev, PART_BDEV_INODE_DEVICE);
    device->mapping = peek_get(peek, bdev_inode, PART_BDEV_INODE_MAPPING);
}

static bool check_range(struct peek *peek, const struct block_device *device, uint64_t offset,
                        size_t size)
{
    if (offset > device->size || size > device->size - offset) {
        peek_fail(peek, "its file system is damaged: it refers to blocks beyond the disk's end");
    }
    return !peek->error;
}

void block_device_read_stored(struct peek *peek, const struct block_device *device, uint64_t offset,
                              void *data, size_t size)
{
    if (check_range(peek, device, offset, size)) {
        peek->error = device->disk.read(device->disk.context, device->start + offset, data, size);
    }
}

/* The range lies within one page. */
static void read_in_page(struct peek *peek, const struct block_device *device, uint64_t offset,
                         uint8_t *data, size_t size)
{
    struct cached_page page;
    page_cache_read(peek, device->mapping, offset / GUEST_PAGE_SIZE, true, &page);
    if (page.sectors != ALL_SECTORS) {
        block_device_read_stored(peek, device, offset, data, size);
    }
    for (size_t done = 0, part; done < size; done += part) {
        size_t place = page_offset(offset) + done;
        part = min_u64(size - done, SECTOR_SIZE - place % SECTOR_SIZE);
        if (page.sectors & BIT(place / SECTOR_SIZE)) {
            memcpy(data + done, page.data + place, part);
        }
    }
}

void block_device_read_cached(struct peek *peek, const struct block_device *device, uint64_t offset,
                              void *data, size_t size)
{
    /* Reading a page takes about as long as this many steps along a list. */
    const uint64_t steps_per_page = 128;
    check_range(peek, device, offset, size);
    for (size_t done = 0, part; done < size && peek_step(peek, steps_per_page); done += part) {
        part = min_u64(size - done, page_remaining(offset + done));
        read_in_page(peek, device, offset + done, (uint8_t *)data + done, part);
    }
}
