/*
 * A store: a folder of named objects, in a directory or in an S3 bucket. Objects can be added,
 * listed and read. There is no way to change or remove one. Any thread may use a store, and its
 * requests take turns.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/sandbox.h"

#define STORE_MAX_COUNT 32

struct store;

typedef void store_notify_fn(const char *message);

/* Formats a message for `notify`, which may be NULL. */
void store_tell(store_notify_fn *notify, const char *format, ...) PRINTF_LIKE(2, 3);

/* The stores that hold one recording between them. Zeroed, it is empty. */
struct store_set {
    struct store *items[STORE_MAX_COUNT];
    size_t count;
    bool has_choice; /* a URL ended with #ID, to choose among several recordings */
    uint64_t choice;
};

/* Whether `text` is meant as a URL rather than as a path. */
bool store_is_url(const char *text);

/*
 * Adds the stores at `urls`, which commas separate. It reads the environment and loads libcurl if
 * that is needed, so call it before the sandbox. It makes no request, and creates nothing.
 */
struct error *store_set_add(struct store_set *set, const char *urls) MUST_CHECK;
void store_set_close(struct store_set *set);

/* The tightest sandbox in which objects can be added to them. SANDBOX_FETCH does for reading. */
enum sandbox_profile store_set_adding_profile(const struct store_set *set);

/* Their URLs, joined by commas, as a string that the caller frees. */
char *store_set_name(const struct store_set *set);

const char *store_url(const struct store *store);

struct store_entry {
    const char *name;
    uint64_t size;
    uint64_t time; /* when it was stored, by the store's clock, in nanoseconds since 1970 */
};

typedef void store_entry_fn(void *context, const struct store_entry *entry);

/*
 * In errors, `number` is ENOENT for an object or a bucket that is not there, EEXIST for an object
 * that is, and EACCES for a request that the store refuses to these credentials.
 */

/* A folder that does not exist is empty. */
struct error *store_list(struct store *store, store_entry_fn *visit, void *context) MUST_CHECK;

/* Replaces `content` with that range of the object, or with less if the object ends first. */
struct error *store_get(struct store *store, const char *name, uint64_t offset, size_t size,
                        struct buffer *content) MUST_CHECK;

/* The object appears whole and durable, or not at all. */
struct error *store_add(struct store *store, const char *name,
                        const struct buffer *content) MUST_CHECK;

/* Requests fail soon from now on, even one that another thread has under way. */
void store_cancel(struct store *store);
