#include "replayer/disk_view.h"

#include "machine/devices/layout.h"
#include "replayer/state.h"

static struct error *read_disk(void *context, uint64_t offset, void *data, size_t size)
{
    const struct viewed_disk *viewed = context;
    struct disk_source disk = overlay_view(viewed->replay->disks.overlays[viewed->index]);
    struct error *error = disk.read(disk.context, offset, data, size);
    while (seek_repair(viewed->replay)) {
        error_free(error);
        error = disk.read(disk.context, offset, data, size);
    }
    return error;
}

bool replay_view_disk(const struct replay *replay, unsigned pci_slot, struct disk_source *view)
{
    if (pci_slot < SLOT_FIRST_DISK ||
        pci_slot - SLOT_FIRST_DISK >= replay->recording->config->n_disk_sizes) {
        return false;
    }
    const struct viewed_disk *viewed = &replay->viewed_disks[pci_slot - SLOT_FIRST_DISK];
    uint64_t size = replay->recording->config->disk_sizes[viewed->index];
    *view = (struct disk_source){(void *)viewed, size, read_disk};
    return true;
}
