#include "machine/devices/virtqueue.h"

#include <assert.h>
#include <linux/virtio_ring.h>
#include <string.h>

static uint64_t available_slot(unsigned index)
{
    return offsetof(struct vring_avail, ring) + index * sizeof(uint16_t);
}

static uint64_t used_slot(unsigned index)
{
    return offsetof(struct vring_used, ring) + index * sizeof(struct vring_used_elem);
}

/* For addresses that were checked when the queue was enabled or the chain was read. */
static void read_checked(const struct ram *ram, gpa_t address, void *data, size_t size)
{
    const uint8_t *bytes = ram_at(ram, address, size);
    assert(bytes);
    memcpy(data, bytes, size);
}

static uint16_t read_available(const struct virtqueue *queue, const struct ram *ram,
                               uint64_t offset)
{
    uint16_t value;
    read_checked(ram, queue->available + offset, &value, sizeof(value));
    return value;
}

bool virtqueue_is_valid(const struct virtqueue *queue, const struct ram *ram)
{
    return __builtin_popcount(queue->size) == 1 && queue->size <= VIRTQUEUE_MAX_SIZE &&
           ram_at(ram, queue->descriptors, queue->size * sizeof(struct vring_desc)) &&
           ram_at(ram, queue->available, available_slot(queue->size)) &&
           ram_at(ram, queue->used, used_slot(queue->size));
}

uint16_t virtqueue_waiting(const struct virtqueue *queue, const struct ram *ram)
{
    return read_available(queue, ram, offsetof(struct vring_avail, idx)) - queue->next_available;
}

uint16_t virtqueue_next_head(const struct virtqueue *queue, const struct ram *ram)
{
    return read_available(queue, ram, available_slot(queue->next_available % queue->size));
}

static bool add_segment(struct chain *chain, const struct ram *ram,
                        const struct vring_desc *descriptor)
{
    if (chain->count == CHAIN_MAX_SEGMENTS || !ram_at(ram, descriptor->addr, descriptor->len)) {
        return false;
    }
    if (descriptor->flags & VRING_DESC_F_WRITE) {
        chain->writable_size += descriptor->len;
    } else if (chain->readable_count == chain->count) {
        chain->readable_size += descriptor->len;
        chain->readable_count++;
    } else {
        return false;
    }
    chain->segments[chain->count++] = (struct chain_segment){descriptor->addr, descriptor->len};
    return true;
}

bool virtqueue_read_chain(const struct virtqueue *queue, const struct ram *ram, uint16_t head,
                          struct chain *chain)
{
    memset(chain, 0, offsetof(struct chain, segments));
    chain->head = head;
    gpa_t table = queue->descriptors;
    uint32_t table_size = queue->size;
    bool indirect = false;
    /* Each turn but one adds a segment, so the limit on segments ends a loop of descriptors. */
    for (uint32_t index = head; index < table_size;) {
        struct vring_desc descriptor;
        read_checked(ram, table + index * sizeof(descriptor), &descriptor, sizeof(descriptor));
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            if (indirect || !ram_at(ram, descriptor.addr, descriptor.len)) {
                return false;
            }
            indirect = true;
            table = descriptor.addr;
            table_size = descriptor.len / sizeof(descriptor);
            index = 0;
            continue;
        }
        if (!add_segment(chain, ram, &descriptor)) {
            return false;
        }
        if (!(descriptor.flags & VRING_DESC_F_NEXT)) {
            return true;
        }
        index = descriptor.next;
    }
    return false;
}

bool virtqueue_put_used(struct virtqueue *queue, const struct wiring *wiring, uint16_t head,
                        uint32_t written)
{
    struct vring_used_elem element = {.id = head, .len = written};
    cpu_write_physical(wiring->cpu, queue->used + used_slot(queue->next_used % queue->size),
                       &element, sizeof(element));
    queue->next_used++;
    cpu_write_physical(wiring->cpu, queue->used + offsetof(struct vring_used, idx),
                       &queue->next_used, sizeof(queue->next_used));
    uint16_t flags = read_available(queue, wiring->ram, offsetof(struct vring_avail, flags));
    return !(flags & VRING_AVAIL_F_NO_INTERRUPT);
}

/* A place in a chain. */
struct walk {
    const struct chain_segment *segment;
    uint64_t offset; /* from the start of that segment, and possibly beyond it */
};

/* Returns the next contiguous piece, of at most `limit` bytes. There must be one. */
static struct chain_segment next_piece(struct walk *walk, size_t limit)
{
    while (walk->offset >= walk->segment->size) {
        walk->offset -= walk->segment->size;
        walk->segment++;
    }
    struct chain_segment piece = {walk->segment->address + walk->offset,
                                  min_u64(limit, walk->segment->size - walk->offset)};
    walk->offset += piece.size;
    return piece;
}

void chain_read(const struct chain *chain, const struct ram *ram, uint64_t offset, void *data,
                size_t size)
{
    assert(offset + size <= chain->readable_size);
    struct walk walk = {chain->segments, offset};
    for (size_t done = 0; done < size;) {
        struct chain_segment piece = next_piece(&walk, size - done);
        read_checked(ram, piece.address, (uint8_t *)data + done, piece.size);
        done += piece.size;
    }
}

void chain_write(const struct chain *chain, const struct wiring *wiring, uint64_t offset,
                 const void *data, size_t size)
{
    assert(offset + size <= chain->writable_size);
    struct walk walk = {chain->segments + chain->readable_count, offset};
    for (size_t done = 0; done < size;) {
        struct chain_segment piece = next_piece(&walk, size - done);
        cpu_write_physical(wiring->cpu, piece.address, (const uint8_t *)data + done, piece.size);
        done += piece.size;
    }
}
