#include "machine/devices/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>
#include <string.h>

#define PCI_VENDOR_VIRTIO 0x1af4
#define PCI_DEVICE_MODERN_BASE 0x1040

#define TRANSPORT_FEATURES (BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_RING_F_INDIRECT_DESC))
#define INTERRUPT_QUEUE 0x1

/* The BAR is divided into regions of one size. */
#define REGION_SIZE 0x800
enum region {
    REGION_COMMON,
    REGION_INTERRUPT_STATUS,
    REGION_DEVICE,
    REGION_NOTIFY,
    REGION_MSIX, /* and the next, which makes a page */
};

static void reset_session(struct virtio *virtio)
{
    virtio->session = (struct virtio_session){.config_vector = VIRTIO_MSI_NO_VECTOR};
    for (unsigned i = 0; i < virtio->description.queue_count; i++) {
        virtio->session.queues[i] =
            (struct virtqueue){.size = VIRTQUEUE_MAX_SIZE, .vector = VIRTIO_MSI_NO_VECTOR};
    }
}

static void add_region(struct virtio *virtio, uint8_t type, enum region region, uint32_t length)
{
    /* The multiplier stays zero, so all queues share one notification address. */
    struct virtio_pci_notify_cap capability = {
        .cap = {.cap_vndr = PCI_CAP_ID_VNDR,
                .cap_len = region == REGION_NOTIFY ? sizeof(capability) : sizeof(capability.cap),
                .cfg_type = type,
                .offset = region * REGION_SIZE,
                .length = length},
    };
    pci_add_capability(&virtio->pci, &capability, capability.cap.cap_len);
}

void virtio_init(struct virtio *virtio, const struct virtio_description *description,
                 uint32_t bar_address)
{
    *virtio = (struct virtio){.description = *description};
    virtio->description.features |= TRANSPORT_FEATURES;
    pci_init(&virtio->pci, (struct pci_identity){
                               .vendor = PCI_VENDOR_VIRTIO,
                               .device = PCI_DEVICE_MODERN_BASE + description->type,
                               .class = description->pci_class,
                               .revision = 1,
                           });
    pci_add_bar(&virtio->pci, bar_address, VIRTIO_BAR_SIZE);
    add_region(virtio, VIRTIO_PCI_CAP_COMMON_CFG, REGION_COMMON,
               VIRTIO_PCI_COMMON_Q_USEDHI + sizeof(uint32_t));
    add_region(virtio, VIRTIO_PCI_CAP_ISR_CFG, REGION_INTERRUPT_STATUS, sizeof(uint8_t));
    add_region(virtio, VIRTIO_PCI_CAP_DEVICE_CFG, REGION_DEVICE, VIRTIO_MAX_CONFIG_SIZE);
    add_region(virtio, VIRTIO_PCI_CAP_NOTIFY_CFG, REGION_NOTIFY, sizeof(uint32_t));
    msix_init(&virtio->msix, &virtio->pci, description->queue_count + 1, REGION_MSIX * REGION_SIZE);
    reset_session(virtio);
}

static struct virtqueue *selected_queue(struct virtio *virtio)
{
    unsigned index = virtio->session.queue_select;
    return index < virtio->description.queue_count ? &virtio->session.queues[index] : NULL;
}

/* The ring address of which the register at `offset` is a half, or NULL. */
static gpa_t *ring_register(struct virtqueue *queue, uint32_t offset)
{
    switch (offset) {
    case VIRTIO_PCI_COMMON_Q_DESCLO:
    case VIRTIO_PCI_COMMON_Q_DESCHI:
        return &queue->descriptors;
    case VIRTIO_PCI_COMMON_Q_AVAILLO:
    case VIRTIO_PCI_COMMON_Q_AVAILHI:
        return &queue->available;
    case VIRTIO_PCI_COMMON_Q_USEDLO:
    case VIRTIO_PCI_COMMON_Q_USEDHI:
        return &queue->used;
    default:
        return NULL;
    }
}

static uint32_t read_queue(struct virtqueue *queue, uint32_t offset)
{
    const gpa_t *ring = ring_register(queue, offset);
    switch (offset) {
    case VIRTIO_PCI_COMMON_Q_SIZE:
        return queue->size;
    case VIRTIO_PCI_COMMON_Q_MSIX:
        return queue->vector;
    case VIRTIO_PCI_COMMON_Q_ENABLE:
        return queue->enabled;
    default:
        return ring ? half_of(*ring, offset % sizeof(*ring)) : 0;
    }
}

static uint32_t feature_word(uint64_t features, uint32_t select)
{
    return select <= 1 ? half_of(features, select) : 0;
}

static uint32_t read_common(struct virtio *virtio, uint32_t offset)
{
    const struct virtio_session *session = &virtio->session;
    struct virtqueue *queue = selected_queue(virtio);
    switch (offset) {
    case VIRTIO_PCI_COMMON_DFSELECT:
        return session->device_feature_select;
    case VIRTIO_PCI_COMMON_DF:
        return feature_word(virtio->description.features, session->device_feature_select);
    case VIRTIO_PCI_COMMON_GFSELECT:
        return session->driver_feature_select;
    case VIRTIO_PCI_COMMON_GF:
        return feature_word(session->driver_features, session->driver_feature_select);
    case VIRTIO_PCI_COMMON_MSIX:
        return session->config_vector;
    case VIRTIO_PCI_COMMON_NUMQ:
        return virtio->description.queue_count;
    case VIRTIO_PCI_COMMON_STATUS:
        return session->status;
    case VIRTIO_PCI_COMMON_Q_SELECT:
        return session->queue_select;
    default:
        return queue ? read_queue(queue, offset) : 0;
    }
}

uint32_t virtio_read(struct virtio *virtio, uint32_t offset, unsigned size)
{
    uint32_t within = offset % REGION_SIZE;
    uint32_t value = 0;
    switch (offset / REGION_SIZE) {
    case REGION_COMMON:
        return read_common(virtio, within);
    case REGION_INTERRUPT_STATUS:
        value = virtio->session.interrupt_status;
        virtio->session.interrupt_status = 0;
        return value;
    case REGION_DEVICE:
        if (within + size <= VIRTIO_MAX_CONFIG_SIZE) {
            memcpy(&value, virtio->description.config + within, size);
        }
        return value;
    case REGION_MSIX ... REGION_MSIX + 1:
        return msix_read(&virtio->msix, page_offset(offset));
    default:
        return 0;
    }
}

static uint16_t checked_vector(const struct virtio *virtio, uint32_t vector)
{
    return vector < virtio->msix.vector_count ? vector : VIRTIO_MSI_NO_VECTOR;
}

static void write_queue(struct virtio *virtio, const struct wiring *wiring, uint32_t offset,
                        uint32_t value)
{
    struct virtqueue *queue = selected_queue(virtio);
    if (queue && offset == VIRTIO_PCI_COMMON_Q_MSIX) {
        queue->vector = checked_vector(virtio, value);
    }
    /* The layout of an enabled queue has been checked, so it must not change. */
    if (!queue || queue->enabled) {
        return;
    }
    gpa_t *ring = ring_register(queue, offset);
    if (ring) {
        *ring = with_half(*ring, offset % sizeof(*ring), value);
    } else if (offset == VIRTIO_PCI_COMMON_Q_SIZE) {
        queue->size = value;
    } else if (offset == VIRTIO_PCI_COMMON_Q_ENABLE && value) {
        queue->enabled = virtqueue_is_valid(queue, wiring->ram);
        if (!queue->enabled) {
            virtio_fail(virtio, wiring);
        }
    }
}

static enum virtio_event write_status(struct virtio *virtio, uint8_t status)
{
    struct virtio_session *session = &virtio->session;
    if (!status) {
        reset_session(virtio);
        return VIRTIO_WAS_RESET;
    }
    if ((session->driver_features & ~virtio->description.features) ||
        !(session->driver_features & BIT(VIRTIO_F_VERSION_1))) {
        status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
    }
    session->status |= status;
    /* Some drivers queue requests before they declare themselves ready. */
    return VIRTIO_NOTIFIED;
}

static enum virtio_event write_common(struct virtio *virtio, const struct wiring *wiring,
                                      uint32_t offset, uint32_t value)
{
    struct virtio_session *session = &virtio->session;
    switch (offset) {
    case VIRTIO_PCI_COMMON_DFSELECT:
        session->device_feature_select = value;
        break;
    case VIRTIO_PCI_COMMON_GFSELECT:
        session->driver_feature_select = value;
        break;
    case VIRTIO_PCI_COMMON_GF:
        if (session->driver_feature_select <= 1) {
            session->driver_features =
                with_half(session->driver_features, session->driver_feature_select, value);
        }
        break;
    case VIRTIO_PCI_COMMON_MSIX:
        session->config_vector = checked_vector(virtio, value);
        break;
    case VIRTIO_PCI_COMMON_STATUS:
        return write_status(virtio, value);
    case VIRTIO_PCI_COMMON_Q_SELECT:
        session->queue_select = value;
        break;
    default:
        write_queue(virtio, wiring, offset, value);
    }
    return VIRTIO_NO_EVENT;
}

enum virtio_event virtio_write(struct virtio *virtio, const struct wiring *wiring, uint32_t offset,
                               uint32_t value)
{
    switch (offset / REGION_SIZE) {
    case REGION_COMMON:
        return write_common(virtio, wiring, offset % REGION_SIZE, value);
    case REGION_NOTIFY:
        return VIRTIO_NOTIFIED;
    case REGION_MSIX ... REGION_MSIX + 1:
        msix_write(&virtio->msix, page_offset(offset), value);
        msix_send_pending(&virtio->msix, &virtio->pci, wiring);
        return VIRTIO_NO_EVENT;
    default:
        return VIRTIO_NO_EVENT;
    }
}

bool virtio_is_live(const struct virtio *virtio, unsigned queue)
{
    const uint8_t ready = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
    return (virtio->session.status & (ready | VIRTIO_CONFIG_S_NEEDS_RESET)) == ready &&
           virtio->session.queues[queue].enabled && pci_is_bus_master(&virtio->pci);
}

bool virtio_peek(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                 struct chain *chain)
{
    const struct virtqueue *rings = &virtio->session.queues[queue];
    uint16_t waiting = virtio_is_live(virtio, queue) ? virtqueue_waiting(rings, wiring->ram) : 0;
    if (!waiting) {
        return false;
    }
    if (waiting > rings->size ||
        !virtqueue_read_chain(rings, wiring->ram, virtqueue_next_head(rings, wiring->ram), chain)) {
        virtio_fail(virtio, wiring);
        return false;
    }
    return true;
}

void virtio_consume(struct virtio *virtio, unsigned queue)
{
    virtio->session.queues[queue].next_available++;
}

static void interrupt(struct virtio *virtio, const struct wiring *wiring, uint8_t cause,
                      uint16_t vector)
{
    virtio->session.interrupt_status |= cause;
    msix_signal(&virtio->msix, &virtio->pci, wiring, vector);
}

void virtio_complete(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                     uint16_t head, uint32_t written)
{
    struct virtqueue *rings = &virtio->session.queues[queue];
    if (virtqueue_put_used(rings, wiring, head, written)) {
        interrupt(virtio, wiring, INTERRUPT_QUEUE, rings->vector);
    }
}

void virtio_fail(struct virtio *virtio, const struct wiring *wiring)
{
    virtio->session.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    interrupt(virtio, wiring, VIRTIO_PCI_ISR_CONFIG, virtio->session.config_vector);
}

void virtio_serve(struct virtio *virtio, const struct wiring *wiring, unsigned queue,
                  virtio_handler *handler)
{
    struct chain chain;
    for (unsigned i = 0; i < VIRTQUEUE_MAX_SIZE && virtio_peek(virtio, wiring, queue, &chain);
         i++) {
        virtio_consume(virtio, queue);
        virtio_complete(virtio, wiring, queue, chain.head, handler(wiring, &chain));
    }
}
