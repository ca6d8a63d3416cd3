#include "recorder/mailbox.h"

#include <assert.h>
#include <string.h>

void mailbox_init(struct mailbox *mailbox, size_t limit, struct doorbell *sender,
                  struct doorbell *receiver)
{
    *mailbox = (struct mailbox){
        .limit = limit,
        .sender = sender,
        .receiver = receiver,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void mailbox_free(struct mailbox *mailbox)
{
    buffer_free(&mailbox->posted);
    buffer_free(&mailbox->taken);
}

void mailbox_post(struct mailbox *mailbox, const void *data, size_t size)
{
    pthread_mutex_lock(&mailbox->lock);
    buffer_append(&mailbox->posted, data, size);
    atomic_fetch_add(&mailbox->backlog, size);
    pthread_mutex_unlock(&mailbox->lock);
    doorbell_ring(mailbox->receiver);
}

const void *mailbox_peek(struct mailbox *mailbox, size_t *size)
{
    if (mailbox_is_empty(mailbox)) {
        return NULL;
    }
    if (mailbox->consumed == mailbox->taken.size) {
        struct buffer spare = mailbox->taken;
        spare.size = 0;
        pthread_mutex_lock(&mailbox->lock);
        mailbox->taken = mailbox->posted;
        mailbox->posted = spare;
        pthread_mutex_unlock(&mailbox->lock);
        mailbox->consumed = 0;
    }
    *size = mailbox->taken.size - mailbox->consumed;
    return mailbox->taken.data + mailbox->consumed;
}

void mailbox_consume(struct mailbox *mailbox, size_t size)
{
    assert(size <= mailbox->taken.size - mailbox->consumed);
    mailbox->consumed += size;
    size_t before = atomic_fetch_sub(&mailbox->backlog, size);
    size_t after = before - size;
    if (mailbox->sender && (after == 0 || (before >= mailbox->limit && after < mailbox->limit))) {
        doorbell_ring(mailbox->sender);
    }
}

bool mailbox_take(struct mailbox *mailbox, void *record, size_t size)
{
    size_t available;
    const void *oldest = mailbox_peek(mailbox, &available);
    if (oldest) {
        memcpy(record, oldest, size);
        mailbox_consume(mailbox, size);
    }
    return oldest;
}
