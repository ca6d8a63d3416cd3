/* Where the devices are. The address decoder and the firmware tables share these. */
#pragma once

#include "machine/ram.h"

#define SERIAL_PORT 0x3f8
#define SERIAL_PORT_COUNT 8
#define RTC_PORT 0x70
#define RTC_PORT_COUNT 2
#define KEYBOARD_COMMAND_PORT 0x64
#define POWER_EVENT_PORT 0x600
#define POWER_EVENT_PORT_COUNT 4
#define POWER_CONTROL_PORT 0x604
#define POWER_CONTROL_PORT_COUNT 2
#define PCI_ADDRESS_PORT 0xcf8
#define RESET_CONTROL_PORT 0xcf9
#define PCI_DATA_PORT 0xcfc
#define PCI_DATA_PORT_COUNT 4

#define PCI_WINDOW_ADDRESS RAM_HOLE_START
#define PCI_WINDOW_SIZE (512 * MIB)
#define PCI_ECAM_ADDRESS UINT64_C(0xe0000000)
#define PCI_ECAM_SIZE MIB /* one bus */
#define IOAPIC_ADDRESS UINT64_C(0xfec00000)
#define LAPIC_ADDRESS UINT64_C(0xfee00000)

/* Pins of the IOAPIC. */
#define SERIAL_IRQ 4
#define POWER_IRQ 9

/* Slots of PCI bus 0. A device keeps its slot whatever else is plugged in. */
enum pci_slot {
    SLOT_HOST_BRIDGE,
    SLOT_RNG,
    SLOT_NETWORK,
    SLOT_FIRST_DISK,
};
