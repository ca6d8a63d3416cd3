#include "machine/devices/virtio_net.h"

#include <linux/virtio_net.h>
#include <string.h>

#define PCI_CLASS_ETHERNET 0x0200
#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

enum {
    RECEIVE_QUEUE,
    TRANSMIT_QUEUE,
    QUEUE_COUNT,
};

struct virtio_description virtio_net_describe(const uint8_t mac[MACHINE_MAC_SIZE])
{
    struct virtio_description description = {
        .type = VIRTIO_ID_NET,
        .pci_class = PCI_CLASS_ETHERNET,
        .features = BIT(VIRTIO_NET_F_MAC) | BIT(VIRTIO_NET_F_STATUS) | BIT(VIRTIO_NET_F_MTU),
        .queue_count = QUEUE_COUNT,
    };
    struct virtio_net_config config = {
        .status = VIRTIO_NET_S_LINK_UP, .max_virtqueue_pairs = 1, .mtu = ETH_DATA_LEN};
    memcpy(config.mac, mac, MACHINE_MAC_SIZE);
    memcpy(description.config, &config, offsetof(struct virtio_net_config, speed));
    return description;
}

static bool is_frame_size(uint64_t size)
{
    return size >= ETH_HLEN && size <= MACHINE_MAX_FRAME_SIZE;
}

static uint32_t send_frame(const struct wiring *wiring, const struct chain *chain)
{
    uint8_t frame[MACHINE_MAX_FRAME_SIZE];
    uint64_t size = chain->readable_size - min_u64(chain->readable_size, HEADER_SIZE);
    if (is_frame_size(size)) {
        chain_read(chain, wiring->ram, HEADER_SIZE, frame, size);
        wiring->host.send_frame(wiring->host.context, frame, size);
    }
    return 0;
}

void virtio_net_transmit(struct virtio *virtio, const struct wiring *wiring)
{
    virtio_serve(virtio, wiring, TRANSMIT_QUEUE, send_frame);
}

bool virtio_net_can_receive(const struct virtio *virtio, const struct wiring *wiring)
{
    return virtio_is_live(virtio, RECEIVE_QUEUE) &&
           virtqueue_waiting(&virtio->session.queues[RECEIVE_QUEUE], wiring->ram);
}

void virtio_net_receive(struct virtio *virtio, const struct wiring *wiring, const uint8_t *frame,
                        size_t size)
{
    const struct virtio_net_hdr_v1 header = {.num_buffers = 1};
    struct chain chain;
    if (!is_frame_size(size) || !virtio_peek(virtio, wiring, RECEIVE_QUEUE, &chain) ||
        chain.writable_size < HEADER_SIZE + size) {
        return;
    }
    virtio_consume(virtio, RECEIVE_QUEUE);
    chain_write(&chain, wiring, 0, &header, HEADER_SIZE);
    chain_write(&chain, wiring, HEADER_SIZE, frame, size);
    virtio_complete(virtio, wiring, RECEIVE_QUEUE, chain.head, HEADER_SIZE + size);
}
