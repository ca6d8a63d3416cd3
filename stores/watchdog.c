#include "stores/watchdog.h"

#include "base/alloc.h"
#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* A cancellation wakes nobody, and is looked for this often. */
#define CHECK_INTERVAL (NS_PER_SECOND / 10)

/* A long read is made of pieces, so that a slow store shows progress. */
#define PIECE_SIZE MIB

struct watchdog;

typedef struct error *request_fn(struct watchdog *watchdog);

struct watchdog {
    struct store store;
    struct store *inner;
    uint64_t limit;

    /* The request. It may outlast its caller, so it borrows nothing but the visitor. */
    request_fn *request;
    char *name;
    uint64_t offset;
    size_t size;
    struct buffer content;
    store_entry_fn *visit;
    void *context;

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t ended;
    bool is_running; /* the request is then its thread's */
    bool is_awaited;
    bool is_closed; /* the thread is to free everything */
    uint64_t last_progress;
    struct error *result;
};

static struct watchdog *watchdog_of(struct store *store)
{
    return (struct watchdog *)store;
}

static void destroy(struct watchdog *watchdog)
{
    watchdog->inner->methods->close(watchdog->inner);
    free(watchdog->name);
    buffer_free(&watchdog->content);
    free(watchdog);
}

static void *run(void *context)
{
    struct watchdog *watchdog = context;
    struct error *error = watchdog->request(watchdog);
    pthread_mutex_lock(&watchdog->lock);
    watchdog->is_running = false;
    if (watchdog->is_awaited) {
        watchdog->result = error;
        pthread_cond_signal(&watchdog->ended);
    } else {
        error_free(error);
    }
    bool is_closed = watchdog->is_closed;
    pthread_mutex_unlock(&watchdog->lock);
    if (is_closed) {
        destroy(watchdog);
    }
    return NULL;
}

/* Call it with the lock. */
static struct error *stalled(const struct watchdog *watchdog)
{
    struct error *error = error_new(ERROR_FAILED, "it has not answered for %" PRIu64 " s",
                                    (clock_monotonic() - watchdog->last_progress) / NS_PER_SECOND);
    error->number = watchdog->store.is_cancelled ? ECANCELED : ETIMEDOUT;
    return error;
}

/* After a success the caller may fill in the request. */
static struct error *check_idle(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    struct error *error = watchdog->is_running ? stalled(watchdog) : NULL;
    pthread_mutex_unlock(&watchdog->lock);
    return error;
}

/* Call it with the lock. */
static struct error *await_end(struct watchdog *watchdog)
{
    watchdog->is_running = true;
    watchdog->is_awaited = true;
    watchdog->last_progress = clock_monotonic();
    /* Counted in waits, so that a process that was stopped does not blame the store. */
    for (uint64_t idle = 0;
         watchdog->is_running && idle < watchdog->limit && !watchdog->store.is_cancelled;) {
        uint64_t progress = watchdog->last_progress;
        struct timespec next = clock_timespec(clock_monotonic() + CHECK_INTERVAL);
        pthread_cond_clockwait(&watchdog->ended, &watchdog->lock, CLOCK_MONOTONIC, &next);
        idle = watchdog->last_progress == progress ? idle + CHECK_INTERVAL : 0;
    }
    watchdog->is_awaited = false;
    return watchdog->is_running ? stalled(watchdog) : watchdog->result;
}

static struct error *carry_out(struct watchdog *watchdog, request_fn *request, const char *name)
{
    watchdog->request = request;
    free(watchdog->name);
    watchdog->name = alloc_string(name);
    pthread_t thread;
    pthread_mutex_lock(&watchdog->lock);
    int failure = pthread_create(&thread, NULL, run, watchdog);
    if (!failure) {
        pthread_detach(thread);
    }
    struct error *error =
        failure ? error_from_errno(failure, "cannot start a thread") : await_end(watchdog);
    pthread_mutex_unlock(&watchdog->lock);
    return error;
}

static void pass_entry(void *context, const struct store_entry *entry)
{
    struct watchdog *watchdog = context;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->last_progress = clock_monotonic();
    if (watchdog->is_awaited) {
        watchdog->visit(watchdog->context, entry);
    }
    pthread_mutex_unlock(&watchdog->lock);
}

static struct error *request_list(struct watchdog *watchdog)
{
    return watchdog->inner->methods->list(watchdog->inner, pass_entry, watchdog);
}

static struct error *list(struct store *store, store_entry_fn *visit, void *context)
{
    struct watchdog *watchdog = watchdog_of(store);
    struct error *error = check_idle(watchdog);
    if (error) {
        return error;
    }
    watchdog->visit = visit;
    watchdog->context = context;
    return carry_out(watchdog, request_list, "");
}

static struct error *request_get(struct watchdog *watchdog)
{
    watchdog->content.size = 0;
    return watchdog->inner->methods->get(watchdog->inner, watchdog->name, watchdog->offset,
                                         watchdog->size, &watchdog->content);
}

static struct error *get(struct store *store, const char *name, uint64_t offset, size_t size,
                         struct buffer *content)
{
    struct watchdog *watchdog = watchdog_of(store);
    struct error *error = check_idle(watchdog);
    for (bool has_more = true; has_more && !error;) {
        watchdog->offset = offset + content->size;
        watchdog->size = min_u64(size - content->size, PIECE_SIZE);
        error = carry_out(watchdog, request_get, name);
        if (!error) {
            buffer_append(content, watchdog->content.data, watchdog->content.size);
            has_more = watchdog->content.size == PIECE_SIZE && content->size < size;
        }
    }
    return error;
}

static struct error *request_add(struct watchdog *watchdog)
{
    return watchdog->inner->methods->add(watchdog->inner, watchdog->name, &watchdog->content);
}

static struct error *add(struct store *store, const char *name, const struct buffer *content)
{
    struct watchdog *watchdog = watchdog_of(store);
    struct error *error = check_idle(watchdog);
    if (error) {
        return error;
    }
    watchdog->content.size = 0;
    buffer_append(&watchdog->content, content->data, content->size);
    return carry_out(watchdog, request_add, name);
}

static void release(struct store *store)
{
    struct watchdog *watchdog = watchdog_of(store);
    pthread_mutex_lock(&watchdog->lock);
    watchdog->is_closed = true;
    bool is_running = watchdog->is_running;
    pthread_mutex_unlock(&watchdog->lock);
    if (!is_running) {
        destroy(watchdog);
    }
}

struct store *watchdog_create(struct store *inner, uint64_t limit)
{
    static const struct store_methods methods = {list, get, add, release};
    struct watchdog watchdog = {
        .store = {&methods, inner->adding_profile},
        .inner = inner,
        .limit = limit,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ended = PTHREAD_COND_INITIALIZER,
    };
    return alloc_copy(&watchdog, sizeof(watchdog));
}
