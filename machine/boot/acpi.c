/*
 * Layouts are from ACPI 6.4, section 5.2. The machine has ACPI's fixed hardware, and is not
 * "hardware-reduced": on such a machine Linux reboots through EFI or real mode, which we lack.
 */
#include "machine/boot/acpi.h"

#include "machine/boot/dsdt.h"
#include "machine/devices/layout.h"
#include "machine/devices/power.h"
#include "machine/devices/rtc.h"

#include <assert.h>
#include <string.h>

#define PACKED __attribute__((packed))
#define OEM_ID "RECOUN"
#define TABLE_ALIGNMENT 64 /* what the FACS needs */

struct root_pointer {
    char signature[8];
    uint8_t checksum;
    char oem_id[6];
    uint8_t revision;
    uint32_t rsdt;
    uint32_t length;
    uint64_t xsdt;
    uint8_t extended_checksum;
    uint8_t reserved[3];
} PACKED;

struct table_header {
    char signature[4];
    uint32_t length;
    uint8_t revision;
    uint8_t checksum;
    char oem_id[6];
    char oem_table_id[8];
    uint32_t oem_revision;
    char creator_id[4];
    uint32_t creator_revision;
} PACKED;

struct facs {
    char signature[4];
    uint32_t length;
    uint8_t waking_and_lock[24];
    uint8_t version;
    uint8_t reserved[31];
} PACKED;

struct generic_address {
    uint8_t space;
    uint8_t bit_width;
    uint8_t bit_offset;
    uint8_t access_size;
    uint64_t address;
} PACKED;

#define SPACE_PORTS 1
#define ACCESS_BYTE 1

struct fadt_body {
    uint32_t facs;
    uint32_t dsdt;
    uint8_t model_and_profile[2];
    uint16_t sci_interrupt;
    uint8_t smi_commands[8]; /* none: the machine is always in ACPI mode */
    uint32_t pm1a_event_block;
    uint32_t pm1b_event_block;
    uint32_t pm1a_control_block;
    uint32_t other_blocks[5];
    uint8_t pm1_event_length;
    uint8_t pm1_control_length;
    uint8_t other_lengths[6];
    uint16_t c2_latency;
    uint16_t c3_latency;
    uint8_t flush_duty_and_alarms[8];
    uint8_t century_index;
    uint16_t boot_architecture;
    uint8_t reserved;
    uint32_t flags;
    struct generic_address reset_register;
    uint8_t reset_value;
    uint8_t extended[147]; /* 64-bit forms of the addresses above, which are optional */
} PACKED;
static_assert(sizeof(struct table_header) + sizeof(struct fadt_body) == 276, "FADT revision 6");

#define LATENCY_UNSUPPORTED 0xfff
#define BOOT_NO_VGA BIT(2) /* bit 1 stays clear, so nobody probes for a keyboard controller */
#define FADT_WBINVD BIT(0)
#define FADT_C1 BIT(2)
#define FADT_NO_SLEEP_BUTTON BIT(5)
#define FADT_NO_RTC_WAKE BIT(6)
#define FADT_RESET_REGISTER BIT(10)

struct madt_body {
    uint32_t lapic_address;
    uint32_t flags; /* zero: no 8259 PICs */
    struct {
        uint8_t type;
        uint8_t length;
        uint8_t processor_uid;
        uint8_t apic_id;
        uint32_t flags;
    } PACKED lapic;
    struct {
        uint8_t type;
        uint8_t length;
        uint16_t id;
        uint32_t address;
        uint32_t first_interrupt;
    } PACKED ioapic;
    struct {
        uint8_t type;
        uint8_t length;
        uint8_t bus;
        uint8_t irq;
        uint32_t interrupt;
        uint16_t flags;
    } PACKED sci;
} PACKED;

#define MADT_LAPIC 0
#define MADT_IOAPIC 1
#define MADT_OVERRIDE 2
#define LAPIC_ENABLED 0x1
#define OVERRIDE_LEVEL_HIGH 0xd

struct mcfg_body {
    uint64_t reserved;
    uint64_t address;
    uint16_t segment;
    uint8_t first_bus;
    uint8_t last_bus;
    uint32_t padding;
} PACKED;

/* The byte that brings the sum of these to zero. */
static uint8_t checksum(const void *data, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum -= ((const uint8_t *)data)[i];
    }
    return sum;
}

/* Returns the guest's address of the copy. */
static uint32_t add_aligned(struct buffer *image, const void *data, size_t size)
{
    size_t padding = align_up(image->size, TABLE_ALIGNMENT) - image->size;
    memset(buffer_extend(image, padding), 0, padding);
    buffer_append(image, data, size);
    return ACPI_ADDRESS + image->size - size;
}

static uint32_t add_table(struct buffer *image, const char *signature, uint8_t revision,
                          const void *body, size_t size)
{
    struct table_header header = {
        .length = sizeof(header) + size,
        .revision = revision,
        .oem_id = OEM_ID,
        .oem_table_id = "RECOUNT ",
        .oem_revision = 1,
        .creator_id = "RCNT",
        .creator_revision = 1,
    };
    memcpy(header.signature, signature, sizeof(header.signature));
    header.checksum = checksum(&header, sizeof(header)) + checksum(body, size);
    uint32_t address = add_aligned(image, &header, sizeof(header));
    buffer_append(image, body, size);
    return address;
}

static uint32_t add_dsdt(struct buffer *image)
{
    struct buffer aml = {0};
    dsdt_build(&aml);
    uint32_t address = add_table(image, "DSDT", 2, aml.data, aml.size);
    buffer_free(&aml);
    return address;
}

static uint32_t add_fadt(struct buffer *image)
{
    const struct facs facs = {.signature = "FACS", .length = sizeof(facs), .version = 2};
    struct fadt_body fadt = {
        .sci_interrupt = POWER_IRQ,
        .pm1a_event_block = POWER_EVENT_PORT,
        .pm1a_control_block = POWER_CONTROL_PORT,
        .pm1_event_length = POWER_EVENT_PORT_COUNT,
        .pm1_control_length = POWER_CONTROL_PORT_COUNT,
        .c2_latency = LATENCY_UNSUPPORTED,
        .c3_latency = LATENCY_UNSUPPORTED,
        .century_index = RTC_CENTURY_INDEX,
        .boot_architecture = BOOT_NO_VGA,
        .flags =
            FADT_WBINVD | FADT_C1 | FADT_NO_SLEEP_BUTTON | FADT_NO_RTC_WAKE | FADT_RESET_REGISTER,
        .reset_register = {.space = SPACE_PORTS,
                           .bit_width = 8,
                           .access_size = ACCESS_BYTE,
                           .address = RESET_CONTROL_PORT},
        .reset_value = POWER_RESET_VALUE,
    };
    fadt.facs = add_aligned(image, &facs, sizeof(facs));
    fadt.dsdt = add_dsdt(image);
    return add_table(image, "FACP", 6, &fadt, sizeof(fadt));
}

static uint32_t add_madt(struct buffer *image)
{
    const struct madt_body madt = {
        .lapic_address = LAPIC_ADDRESS,
        .lapic = {.type = MADT_LAPIC, .length = sizeof(madt.lapic), .flags = LAPIC_ENABLED},
        .ioapic = {.type = MADT_IOAPIC, .length = sizeof(madt.ioapic), .address = IOAPIC_ADDRESS},
        .sci = {.type = MADT_OVERRIDE,
                .length = sizeof(madt.sci),
                .irq = POWER_IRQ,
                .interrupt = POWER_IRQ,
                .flags = OVERRIDE_LEVEL_HIGH},
    };
    return add_table(image, "APIC", 5, &madt, sizeof(madt));
}

static uint32_t add_mcfg(struct buffer *image)
{
    const struct mcfg_body mcfg = {.address = PCI_ECAM_ADDRESS};
    return add_table(image, "MCFG", 1, &mcfg, sizeof(mcfg));
}

void acpi_build(struct buffer *image)
{
    struct root_pointer root = {
        .signature = "RSD PTR ", .oem_id = OEM_ID, .revision = 2, .length = sizeof(root)};
    add_aligned(image, &root, sizeof(root));

    /* One statement each, since the order of evaluation fixes the addresses. */
    uint64_t tables[3];
    tables[0] = add_fadt(image);
    tables[1] = add_madt(image);
    tables[2] = add_mcfg(image);
    root.xsdt = add_table(image, "XSDT", 1, tables, sizeof(tables));

    root.checksum = checksum(&root, offsetof(struct root_pointer, length));
    root.extended_checksum = checksum(&root, sizeof(root));
    memcpy(image->data, &root, sizeof(root));
}
