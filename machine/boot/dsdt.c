#include "machine/boot/dsdt.h"

#include "machine/boot/aml.h"
#include "machine/devices/layout.h"
#include "machine/devices/power.h"

#define PNP_SERIAL 0x0501
#define PNP_PCI_BUS 0x0a03
#define PNP_RTC 0x0b00
#define PNP_MOTHERBOARD 0x0c02

#define PORT_SPACE_SIZE 0x10000
#define PCI_PORTS_END (PCI_DATA_PORT + PCI_DATA_PORT_COUNT)

static void add_processor(struct buffer *aml)
{
    size_t device = aml_begin_device(aml, "CPU0");
    aml_name(aml, "_HID");
    aml_string(aml, "ACPI0007");
    aml_name(aml, "_UID");
    aml_integer(aml, 0);
    aml_end(aml, device);
}

static void add_device(struct buffer *aml, const char *name, uint16_t product,
                       void (*add_resources)(struct buffer *aml))
{
    size_t device = aml_begin_device(aml, name);
    aml_name(aml, "_HID");
    aml_pnp_id(aml, product);
    aml_name(aml, "_UID");
    aml_integer(aml, 0);
    aml_name(aml, "_CRS");
    size_t resources = aml_begin_resources(aml);
    add_resources(aml);
    aml_end_resources(aml, resources);
    aml_end(aml, device);
}

static void pci_resources(struct buffer *aml)
{
    /* With one bus declared, Linux does not search the other 255. */
    aml_window(aml, AML_WINDOW_BUSES, 0, 1);
    aml_ports(aml, PCI_ADDRESS_PORT, PCI_PORTS_END - PCI_ADDRESS_PORT);
    aml_window(aml, AML_WINDOW_PORTS, 0, PCI_ADDRESS_PORT);
    aml_window(aml, AML_WINDOW_PORTS, PCI_PORTS_END, PORT_SPACE_SIZE - PCI_PORTS_END);
    aml_window(aml, AML_WINDOW_MEMORY, PCI_WINDOW_ADDRESS, PCI_WINDOW_SIZE);
}

/* Linux trusts the MCFG table only if its range is reserved here. */
static void motherboard_resources(struct buffer *aml)
{
    aml_memory(aml, PCI_ECAM_ADDRESS, PCI_ECAM_SIZE);
}

static void serial_resources(struct buffer *aml)
{
    aml_ports(aml, SERIAL_PORT, SERIAL_PORT_COUNT);
    aml_irq(aml, SERIAL_IRQ);
}

static void rtc_resources(struct buffer *aml)
{
    aml_ports(aml, RTC_PORT, RTC_PORT_COUNT);
}

static void add_soft_off(struct buffer *aml)
{
    aml_name(aml, "_S5_");
    size_t package = aml_begin_package(aml, 2);
    aml_integer(aml, POWER_SLEEP_TYPE_OFF);
    aml_integer(aml, 0); /* for a second control register, which we lack */
    aml_end(aml, package);
}

void dsdt_build(struct buffer *aml)
{
    size_t system_bus = aml_begin_scope(aml, "_SB_");
    add_processor(aml);
    add_device(aml, "PCI0", PNP_PCI_BUS, pci_resources);
    add_device(aml, "ECAM", PNP_MOTHERBOARD, motherboard_resources);
    add_device(aml, "COM1", PNP_SERIAL, serial_resources);
    add_device(aml, "RTC0", PNP_RTC, rtc_resources);
    aml_end(aml, system_bus);
    add_soft_off(aml);
}
