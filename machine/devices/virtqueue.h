/*
 * A split virtqueue (virtio 1.1, section 2.6), whose rings and descriptors are the guest's to
 * corrupt. A chain is copied out and checked once, and only the copy is used.
 */
#pragma once

#include "machine/devices/wiring.h"

#define VIRTQUEUE_MAX_SIZE 256
#define CHAIN_MAX_SEGMENTS VIRTQUEUE_MAX_SIZE

struct virtqueue {
    gpa_t descriptors;
    gpa_t available;
    gpa_t used;
    uint16_t size;
    uint16_t vector;
    uint16_t next_available;
    uint16_t next_used;
    bool enabled; /* implies virtqueue_is_valid(), which the calls below rely on */
};

struct chain_segment {
    gpa_t address;
    uint32_t size;
};

/* One request: the segments that the device reads, then those that it writes. All are RAM. */
struct chain {
    uint16_t head;
    unsigned readable_count;
    unsigned count;
    uint64_t readable_size;
    uint64_t writable_size;
    struct chain_segment segments[CHAIN_MAX_SEGMENTS];
};

/* Whether the size is legal and the three rings are RAM. */
bool virtqueue_is_valid(const struct virtqueue *queue, const struct ram *ram);

/* How many requests the guest says are waiting. More than the queue's size is a lie. */
uint16_t virtqueue_waiting(const struct virtqueue *queue, const struct ram *ram);
uint16_t virtqueue_next_head(const struct virtqueue *queue, const struct ram *ram);

/* False if the chain is malformed: it loops, is too long or out of order, or leaves RAM. */
bool virtqueue_read_chain(const struct virtqueue *queue, const struct ram *ram, uint16_t head,
                          struct chain *chain);

/* Hands a chain back. True if the guest wants an interrupt for it. */
bool virtqueue_put_used(struct virtqueue *queue, const struct wiring *wiring, uint16_t head,
                        uint32_t written);

/* Copy from the readable part and to the writable part. The caller has checked the range. */
void chain_read(const struct chain *chain, const struct ram *ram, uint64_t offset, void *data,
                size_t size);
void chain_write(const struct chain *chain, const struct wiring *wiring, uint64_t offset,
                 const void *data, size_t size);
