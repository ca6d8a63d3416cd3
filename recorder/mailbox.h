/*
 * A queue of bytes from one thread to another. What is posted in one call is seen in one piece, so
 * it can carry records too. It never blocks or drops: the sender decides what to do when it is
 * full.
 */
#pragma once

#include "base/buffer.h"
#include "recorder/worker.h"

struct mailbox {
    size_t limit;
    struct doorbell *sender; /* rung when the mailbox stops being full, or becomes empty */
    struct doorbell *receiver;
    atomic_size_t backlog;
    pthread_mutex_t lock;
    struct buffer posted; /* under the lock */
    struct buffer taken;  /* the receiver's */
    size_t consumed;      /* of `taken` */
};

/* `sender` may be NULL. */
void mailbox_init(struct mailbox *mailbox, size_t limit, struct doorbell *sender,
                  struct doorbell *receiver);
void mailbox_free(struct mailbox *mailbox);

void mailbox_post(struct mailbox *mailbox, const void *data, size_t size);

static inline bool mailbox_is_empty(const struct mailbox *mailbox)
{
    return atomic_load(&mailbox->backlog) == 0;
}

static inline bool mailbox_is_full(const struct mailbox *mailbox)
{
    return atomic_load(&mailbox->backlog) >= mailbox->limit;
}

/* The oldest bytes, or NULL. They stay valid until the next peek. */
const void *mailbox_peek(struct mailbox *mailbox, size_t *size);
void mailbox_consume(struct mailbox *mailbox, size_t size);

/* Moves the oldest record of `size` bytes to `record`. False if there is none. */
bool mailbox_take(struct mailbox *mailbox, void *record, size_t size);
