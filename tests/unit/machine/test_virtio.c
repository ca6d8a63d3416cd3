#include "driver.h"

#include <linux/pci_regs.h>
#include <linux/virtio_blk.h>
#include <stdlib.h>
#include <string.h>

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT

#define HEADER (3 * MIB)
#define STATUS (HEADER + 0x100)
#define TABLE (HEADER + 0x1000)
#define DATA (4 * MIB)
#define UNTOUCHED 0xee
#define NET_HEADER_SIZE 12

static void request(struct driver *disk, uint32_t type, uint64_t sector, uint32_t size)
{
    *(struct virtio_blk_outhdr *)rig_memory(disk->rig, HEADER) =
        (struct virtio_blk_outhdr){.type = type, .sector = sector};
    *(uint8_t *)rig_memory(disk->rig, STATUS) = UNTOUCHED;
    disk->ring.desc[0] = (struct vring_desc){HEADER, 16, NEXT, 1};
    disk->ring.desc[1] =
        (struct vring_desc){DATA, size, NEXT | (type == VIRTIO_BLK_T_OUT ? 0 : WRITE), 2};
    disk->ring.desc[2] = (struct vring_desc){STATUS, 1, WRITE, 0};
    driver_offer(disk, 0);
}

static uint8_t status_of(struct rig *rig)
{
    return *(uint8_t *)rig_memory(rig, STATUS);
}

static void both_configuration_mechanisms_find_the_devices(void **state)
{
    struct rig *rig = *state;
    const uint32_t ids[] = {0x00081b36, 0x10441af4, 0x10411af4, 0x10421af4, 0x10421af4, UINT32_MAX};
    for (unsigned slot = 0; slot < ARRAY_SIZE(ids); slot++) {
        rig_out(rig, 0xcf8, 4, 0x80000000 | slot << 11);
        assert_int_equal(rig_in(rig, 0xcfc, 4), ids[slot]);
        assert_int_equal(rig_in(rig, 0xcfe, 2), ids[slot] >> 16);
        assert_int_equal(rig_load(rig, 0xe0000000 + (slot << 15), 4), ids[slot]);
        rig_out(rig, 0xcf8, 4, 0x80010000 | slot << 11);
        assert_int_equal(rig_in(rig, 0xcfc, 4), UINT32_MAX);
    }
}

static void a_bar_can_be_sized_and_moved(void **state)
{
    struct driver disk = driver_open(*state, DISK_SLOT, 0);
    gpa_t bar = disk.config + PCI_BASE_ADDRESS_0;
    gpa_t capacity = disk.regions[VIRTIO_PCI_CAP_DEVICE_CFG];
    uint64_t offset = capacity - rig_load(disk.rig, bar, 4);
    rig_store(disk.rig, bar, 4, UINT32_MAX);
    assert_int_equal(rig_load(disk.rig, bar, 4), 0xffffc000);
    rig_store(disk.rig, bar, 4, 0xd0000000);
    assert_int_equal(rig_load(disk.rig, 0xd0000000 + offset, 8), RIG_DISK_SIZE / 512);
    assert_int_equal(rig_load(disk.rig, capacity, 8), UINT64_MAX);
}

static void a_read_completes_later_with_an_interrupt(void **state)
{
    struct rig *rig = *state;
    struct driver disk = driver_open(rig, DISK_SLOT + 1, 0);
    request(&disk, VIRTIO_BLK_T_IN, 3, 512);
    assert_int_equal(rig->request_count, 1);
    assert_int_equal(rig->requests[0].disk, 1);
    assert_int_equal(rig->requests[0].offset, 1536);
    assert_int_equal(disk.ring.used->idx, 0);

    const uint8_t sector[512] = "on the disk";
    machine_input_disk(rig->machine, true, sector);
    assert_string_equal(rig_memory(rig, DATA), "on the disk");
    assert_int_equal(status_of(rig), VIRTIO_BLK_S_OK);
    assert_int_equal(disk.ring.used->ring[0].len, 513);
    assert_int_equal(rig_take_interrupt(rig), DRIVER_VECTOR);
}

static void writes_flushes_and_failures_pass_through(void **state)
{
    struct rig *rig = *state;
    struct driver disk = driver_open(rig, DISK_SLOT, 0);
    memset(rig_memory(rig, DATA), 'w', 1024);
    request(&disk, VIRTIO_BLK_T_OUT, RIG_DISK_SIZE / 512 - 2, 1024);
    assert_int_equal(rig->written.size, 1024);
    assert_memory_equal(rig->written.data, rig_memory(rig, DATA), 1024);
    machine_input_disk(rig->machine, false, NULL);
    assert_int_equal(status_of(rig), VIRTIO_BLK_S_IOERR);

    request(&disk, VIRTIO_BLK_T_FLUSH, 0, 0);
    assert_int_equal(rig->requests[1].operation, DISK_FLUSH);
    machine_input_disk(rig->machine, true, NULL);
    assert_int_equal(status_of(rig), VIRTIO_BLK_S_OK);

    request(&disk, VIRTIO_BLK_T_GET_ID, 0, VIRTIO_BLK_ID_BYTES);
    assert_string_equal(rig_memory(rig, DATA), "disk0");
    request(&disk, VIRTIO_BLK_T_DISCARD, 0, 16);
    assert_int_equal(status_of(rig), VIRTIO_BLK_S_UNSUPP);
}

static void impossible_transfers_never_reach_the_host(void **state)
{
    struct driver disk = driver_open(*state, DISK_SLOT, 0);
    const uint64_t cases[][2] = {
        {RIG_DISK_SIZE / 512, 512}, {RIG_DISK_SIZE / 512 - 1, 1024},      {BIT(55), 512},
        {UINT64_MAX, 1024},         {0, MACHINE_MAX_DISK_TRANSFER + 512}, {0, 100},
    };
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        request(&disk, i % 2 ? VIRTIO_BLK_T_IN : VIRTIO_BLK_T_OUT, cases[i / 2][0],
                cases[i / 2][1]);
        assert_int_equal(status_of(disk.rig), VIRTIO_BLK_S_IOERR);
    }
    assert_int_equal(disk.rig->request_count, 0);
}

static void malformed_chains_stop_the_device_until_reset(void **state)
{
    struct rig *rig = *state;
    const struct vring_desc chains[][2] = {
        {{HEADER, 16, NEXT, 0}},                                     /* a loop */
        {{HEADER, 16, NEXT, DRIVER_QUEUE_SIZE}},                     /* out of the table */
        {{HEADER, 16, NEXT, 1}, {RIG_MEMORY_SIZE - 1, 2, WRITE, 0}}, /* out of RAM */
        {{HEADER, 16, NEXT, 1}, {UINT64_MAX, 2, WRITE, 0}},          /* wrapping round */
        {{HEADER, 16, NEXT, 1}, {0xfee00000, 1, WRITE, 0}},          /* at a device */
        {{STATUS, 1, WRITE | NEXT, 1}, {HEADER, 16, 0, 0}},          /* out of order */
        {{HEADER, 15, NEXT, 1}, {STATUS, 1, WRITE, 0}},              /* a short header */
        {{HEADER, 16, 0, 0}},                                        /* no status */
        {{TABLE, 16, INDIRECT, 0}},                                  /* nested tables */
        {{TABLE, 0, INDIRECT, 0}},                                   /* an empty table */
        {{TABLE, UINT32_MAX, INDIRECT, 0}},                          /* a table out of RAM */
    };
    *(struct vring_desc *)rig_memory(rig, TABLE) = (struct vring_desc){TABLE, 16, INDIRECT, 0};
    for (size_t i = 0; i < ARRAY_SIZE(chains); i++) {
        struct driver disk = driver_open(rig, DISK_SLOT, 0);
        assert_false(driver_needs_reset(&disk));
        memcpy(disk.ring.desc, chains[i], sizeof(chains[i]));
        driver_offer(&disk, 0);
        assert_true(driver_needs_reset(&disk));
        request(&disk, VIRTIO_BLK_T_IN, 0, 512);
    }
    assert_int_equal(rig->request_count, 0);
}

static void malformed_rings_stop_the_device(void **state)
{
    struct driver disk = driver_open(*state, DISK_SLOT, 0);
    disk.ring.avail->idx = DRIVER_QUEUE_SIZE;
    request(&disk, VIRTIO_BLK_T_IN, 0, 512);
    assert_true(driver_needs_reset(&disk));

    const uint32_t settings[][2] = {{VIRTIO_PCI_COMMON_Q_SIZE, 0},
                                    {VIRTIO_PCI_COMMON_Q_SIZE, 3},
                                    {VIRTIO_PCI_COMMON_Q_SIZE, 512},
                                    {VIRTIO_PCI_COMMON_Q_USEDLO, RIG_MEMORY_SIZE - 8},
                                    {VIRTIO_PCI_COMMON_Q_DESCHI, 1}};
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        driver_set(&disk, VIRTIO_PCI_COMMON_STATUS, 1, 0);
        driver_set(&disk, settings[i][0], 4, settings[i][1]);
        driver_set(&disk, VIRTIO_PCI_COMMON_Q_ENABLE, 2, 1);
        assert_true(driver_needs_reset(&disk));
    }
}

static void a_chain_that_shrinks_in_flight_gets_no_data(void **state)
{
    struct rig *rig = *state;
    struct driver disk = driver_open(rig, DISK_SLOT, 0);
    request(&disk, VIRTIO_BLK_T_IN, 0, 512);
    disk.ring.desc[1].len = 8;
    machine_input_disk(rig->machine, true, (const uint8_t[512]){'x'});
    assert_true(driver_needs_reset(&disk));
    assert_string_equal(rig_memory(rig, DATA), "");
}

static void completions_after_a_reset_or_reboot_do_nothing(void **state)
{
    struct rig *rig = *state;
    struct driver disk = driver_open(rig, DISK_SLOT, 0);
    request(&disk, VIRTIO_BLK_T_IN, 0, 512);
    rig_out(rig, 0xcf9, 1, 6);
    assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_REBOOTED);
    for (int i = 0; i < 2; i++) {
        disk = driver_open(rig, DISK_SLOT, 0);
        request(&disk, VIRTIO_BLK_T_IN, 0, 512);
    }
    for (int i = 0; i < 2; i++) {
        machine_input_disk(rig->machine, true, (const uint8_t[512]){"stale"});
        assert_int_equal(status_of(rig), UNTOUCHED);
        assert_string_equal(rig_memory(rig, DATA), "");
    }
    machine_input_disk(rig->machine, true, (const uint8_t[512]){"fresh"});
    assert_string_equal(rig_memory(rig, DATA), "fresh");
    machine_input_disk(rig->machine, true, NULL); /* nothing is outstanding */
    assert_int_equal(disk.ring.used->idx, 1);
}

static void outstanding_bytes_are_bounded_and_disks_take_turns(void **state)
{
    struct rig *rig = *state;
    struct driver busy = driver_open(rig, DISK_SLOT, 0);
    struct driver other = driver_open(rig, DISK_SLOT + 1, 0);
    for (int i = 0; i < 20; i++) {
        request(&busy, VIRTIO_BLK_T_IN, 0, MACHINE_MAX_DISK_TRANSFER);
    }
    request(&other, VIRTIO_BLK_T_IN, 0, 512);
    assert_int_equal(rig->request_count, 4);
    for (int i = 0; i < 21; i++) {
        machine_input_disk(rig->machine, false, NULL);
    }
    assert_int_equal(rig->requests[4].disk, 1);
    assert_int_equal(busy.ring.used->idx, 20);
    assert_int_equal(other.ring.used->idx, 1);
}

static void resets_do_not_lift_the_bound_on_requests(void **state)
{
    struct rig *rig = *state;
    for (int i = 0; i < 300; i++) {
        struct driver disk = driver_open(rig, DISK_SLOT, 0);
        request(&disk, VIRTIO_BLK_T_FLUSH, 0, 0);
    }
    assert_int_equal(rig->request_count, 256);
}

static void frames_are_gathered_and_odd_sizes_dropped(void **state)
{
    struct rig *rig = *state;
    struct driver net = driver_open(rig, NET_SLOT, 1);
    assert_int_equal(rig_load(rig, net.regions[VIRTIO_PCI_CAP_DEVICE_CFG], 6), 0x070605040302);
    memcpy(rig_memory(rig, DATA), "............first, and then the rest", 37);
    struct vring_desc *table = rig_memory(rig, TABLE);
    table[0] = (struct vring_desc){DATA, NET_HEADER_SIZE + 5, NEXT, 1};
    table[1] = (struct vring_desc){DATA + 27, 10, 0, 0};
    net.ring.desc[0] = (struct vring_desc){TABLE, 32, INDIRECT, 0};
    net.ring.desc[1] = (struct vring_desc){DATA, NET_HEADER_SIZE + 1519, 0, 0};
    net.ring.desc[2] = (struct vring_desc){DATA, 5, 0, 0};
    for (int head = 0; head < 3; head++) {
        driver_offer(&net, head);
    }
    assert_int_equal(net.ring.used->idx, 3);
    assert_int_equal(rig->frames.size, 15);
    assert_string_equal(rig->frames.data, "first the rest");
}

static void a_frame_needs_a_buffer_that_holds_it(void **state)
{
    struct rig *rig = *state;
    const uint8_t frame[2000] = "from the network";
    struct driver net = driver_open(rig, NET_SLOT, 0);
    assert_false(machine_can_receive_frame(rig->machine));
    machine_input_frame(rig->machine, frame, 60);
    net.ring.desc[0] = (struct vring_desc){DATA, NET_HEADER_SIZE + 60, WRITE, 0};
    driver_offer(&net, 0);
    machine_input_frame(rig->machine, frame, 61);
    machine_input_frame(rig->machine, frame, sizeof(frame));
    machine_input_frame(rig->machine, NULL, 0);
    assert_true(machine_can_receive_frame(rig->machine));
    machine_input_frame(rig->machine, frame, 60);
    assert_string_equal(rig_memory(rig, DATA + NET_HEADER_SIZE), "from the network");
    assert_int_equal(net.ring.used->ring[0].len, NET_HEADER_SIZE + 60);
    assert_false(machine_can_receive_frame(rig->machine));
}

static void entropy_is_rationed_and_a_masked_interrupt_waits(void **state)
{
    struct rig *rig = *state;
    struct driver rng = driver_open(rig, RNG_SLOT, 0);
    rig_store(rig, rng.msix_table + PCI_MSIX_ENTRY_VECTOR_CTRL, 4, 1);
    rng.ring.desc[0] = (struct vring_desc){DATA, MIB, WRITE, 0};
    driver_offer(&rng, 0);
    assert_int_equal(rng.ring.used->ring[0].len, 64);
    assert_int_equal(strspn(rig_memory(rig, DATA), "r"), 64);
    assert_false(rig->cpu->interrupt_line);
    rig_store(rig, rng.msix_table + PCI_MSIX_ENTRY_VECTOR_CTRL, 4, 0);
    assert_int_equal(rig_take_interrupt(rig), DRIVER_VECTOR);
}

static void without_bus_mastering_memory_is_left_alone(void **state)
{
    struct driver rng = driver_open(*state, RNG_SLOT, 0);
    rig_store(rng.rig, rng.config + PCI_COMMAND, 2, PCI_COMMAND_MEMORY);
    rng.ring.desc[0] = (struct vring_desc){DATA, 8, WRITE, 0};
    driver_offer(&rng, 0);
    assert_int_equal(rng.ring.used->idx, 0);
}

/* Mostly values that a device could act on, and now and then anything. */
static uint64_t pick(unsigned short seed[3], uint64_t usual_limit)
{
    uint64_t value = (uint64_t)jrand48(seed) << 16 ^ nrand48(seed);
    return nrand48(seed) % 16 ? value % usual_limit : value;
}

static void poke_anything(struct driver *driver, unsigned short seed[3])
{
    const gpa_t areas[] = {driver->config,     driver->regions[VIRTIO_PCI_CAP_COMMON_CFG],
                           driver->msix_table, driver->regions[VIRTIO_PCI_CAP_DEVICE_CFG],
                           0xfec00000,         0xfee00000};
    const uint16_t ports[] = {0x3f8, 0x70, 0x600, 0xcfa};
    gpa_t address = areas[nrand48(seed) % ARRAY_SIZE(areas)] + pick(seed, 256);
    uint16_t port = ports[nrand48(seed) % ARRAY_SIZE(ports)] + pick(seed, 8);
    unsigned size = 1 + nrand48(seed) % 8;
    rig_store(driver->rig, address, size, pick(seed, 300));
    assert_in_range(rig_load(driver->rig, address, size), 0, size_mask(size));
    rig_out(driver->rig, port, 1 << size % 3, pick(seed, 0x10000));
    rig_in(driver->rig, port, 1 << size % 3);
    rig_wrmsr(driver->rig, 0x800 + pick(seed, 64), pick(seed, 0x80000));
}

/* The rig checks each thing that reaches the host or memory, and the sanitizers check the rest. */
static void random_abuse_stays_within_the_contract(void **state)
{
    struct rig *rig = *state;
    static const uint8_t input[MACHINE_MAX_DISK_TRANSFER];
    unsigned short seed[3] = {1, 2, 3};
    for (int round = 0; round < 4000; round++) {
        unsigned slot = RNG_SLOT + round % 4;
        struct driver driver = driver_open(rig, slot, slot == NET_SLOT && round % 8 < 4);
        for (int head = 0; head < 8; head += 2) {
            driver.ring.desc[head] =
                (struct vring_desc){DATA + pick(seed, 4096), pick(seed, 3) * 512 + 16,
                                    NEXT ^ pick(seed, 1), head + 1 + pick(seed, 1)};
            driver.ring.desc[head + 1] =
                (struct vring_desc){DATA + pick(seed, 4096), pick(seed, 3) * 512 + 1,
                                    WRITE ^ pick(seed, 1), pick(seed, 8)};
            driver_offer(&driver, head + pick(seed, 1));
            machine_input_frame(rig->machine, input, pick(seed, 1600) % sizeof(input));
        }
        poke_anything(&driver, seed);
        driver_offer(&driver, 0);
        machine_input_disk(rig->machine, pick(seed, 2), input);
        machine_input_console(rig->machine, input, pick(seed, 20) % sizeof(input));
        machine_input_timer(rig->machine);
        rig_take_interrupt(rig);
        rig_out(rig, 0xcf9, 1, 6);
        assert_int_equal(machine_run(rig->machine, POSITION_END), MACHINE_REBOOTED);
    }
    assert_true(rig->request_count > 100);
    assert_true(rig->frames.size > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(both_configuration_mechanisms_find_the_devices),
        RIG_TEST(a_bar_can_be_sized_and_moved),
        RIG_TEST(a_read_completes_later_with_an_interrupt),
        RIG_TEST(writes_flushes_and_failures_pass_through),
        RIG_TEST(impossible_transfers_never_reach_the_host),
        RIG_TEST(malformed_chains_stop_the_device_until_reset),
        RIG_TEST(malformed_rings_stop_the_device),
        RIG_TEST(a_chain_that_shrinks_in_flight_gets_no_data),
        RIG_TEST(completions_after_a_reset_or_reboot_do_nothing),
        RIG_TEST(outstanding_bytes_are_bounded_and_disks_take_turns),
        RIG_TEST(resets_do_not_lift_the_bound_on_requests),
        RIG_TEST(frames_are_gathered_and_odd_sizes_dropped),
        RIG_TEST(a_frame_needs_a_buffer_that_holds_it),
        RIG_TEST(entropy_is_rationed_and_a_masked_interrupt_waits),
        RIG_TEST(without_bus_mastering_memory_is_left_alone),
        RIG_TEST(random_abuse_stays_within_the_contract),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
