#include "replayer/disk_view.h"

#include "machine/devices/layout.h"
#include "replayer/state.h"

bool replay_view_disk(const struct replay *replay, unsigned pci_slot, struct disk_source *view)
{
    if (pci_slot < SLOT_FIRST_DISK ||
        pci_slot - SLOT_FIRST_DISK >= replay->recording->config->n_disk_sizes) {
        return false;
    }
    *view = overlay_view(replay->disks.overlays[pci_slot - SLOT_FIRST_DISK]);
    return true;
}
