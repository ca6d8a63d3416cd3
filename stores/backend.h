/* What each kind of store provides. The methods are those of store.h, called one at a time. */
#pragma once

#include "stores/store.h"

#include <pthread.h>
#include <stdatomic.h>

/* A store has failed once a request has all but stood still for this long. */
#define STORE_STALL_SECONDS 20

struct store_methods {
    struct error *(*list)(struct store *store, store_entry_fn *visit, void *context);
    struct error *(*get)(struct store *store, const char *name, uint64_t offset, size_t size,
                         struct buffer *content);
    struct error *(*add)(struct store *store, const char *name, const struct buffer *content);
    void (*close)(struct store *store);
};

/* The first member of each kind of store. A kind sets only the first two members. */
struct store {
    const struct store_methods *methods;
    enum sandbox_profile adding_profile;
    char *url;
    pthread_mutex_t lock;
    atomic_bool is_cancelled;
};

/* `address` is what follows the URL's "://". */
typedef struct error *store_opener(const char *address, struct store **store);

store_opener directory_open;
store_opener s3_open;
