/* A store that is a folder of an S3 bucket. It uses PutObject, GetObject and ListObjectsV2. */
#include "base/alloc.h"
#include "base/clock.h"
#include "stores/backend.h"
#include "stores/http.h"
#include "stores/s3_address.h"
#include "stores/s3_reply.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ERROR_SIZE (64 * KIB)
#define MAX_PAGE_SIZE (8 * MIB)
#define PAGE_KEYS 1000
#define MAX_PAGES 20000

#define READ_ATTEMPTS 4
#define FIRST_PAUSE (NS_PER_SECOND / 10)

struct s3 {
    struct store store;
    struct s3_address address;
    struct http *http;
};

static char *object_url(const struct s3 *s3, const char *name)
{
    struct buffer url = {0};
    buffer_append_format(&url, "%s/", s3->address.bucket_url);
    s3_append_encoded(&url, s3->address.prefix, "/");
    s3_append_encoded(&url, name, "");
    return buffer_take_string(&url);
}

static char *page_url(const struct s3 *s3, const char *token)
{
    struct buffer url = {0};
    buffer_append_format(&url, "%s/?", s3->address.bucket_url);
    if (token) {
        buffer_append_format(&url, "continuation-token=");
        s3_append_encoded(&url, token, "");
        buffer_append_format(&url, "&");
    }
    buffer_append_format(&url, "delimiter=%%2F&list-type=2&max-keys=%d&prefix=", PAGE_KEYS);
    s3_append_encoded(&url, s3->address.prefix, "");
    return buffer_take_string(&url);
}

static struct error *ask(struct s3 *s3, const struct http_request *request, long *status,
                         struct buffer *reply)
{
    struct error *error = http_send(s3->http, request, status, reply);
    bool is_done = *status == HTTP_OK || *status == HTTP_PARTIAL_CONTENT;
    return error || is_done ? error : s3_reply_error(reply, *status);
}

/* A healthy service fails a request now and then. Whoever adds an object tries again anyway. */
static struct error *ask_patiently(struct s3 *s3, const struct http_request *request, long *status,
                                   struct buffer *reply)
{
    for (int attempt = 1;; attempt++) {
        struct error *error = ask(s3, request, status, reply);
        if (!error || attempt == READ_ATTEMPTS ||
            (error->number != EAGAIN && error->number != ECONNRESET)) {
            return error;
        }
        error_free(error);
        struct timespec pause = clock_timespec(FIRST_PAUSE << (attempt - 1));
        nanosleep(&pause, NULL);
    }
}

static struct error *list(struct store *store, store_entry_fn *visit, void *context)
{
    struct s3 *s3 = (struct s3 *)store;
    struct buffer reply = {0};
    struct error *error = NULL;
    char *token = NULL;
    for (int page = 0; !error && (page == 0 || token); page++) {
        char *url = page_url(s3, token);
        char *next = NULL;
        long status;
        struct http_request request = {.url = url, .reply_limit = MAX_PAGE_SIZE};
        error = ask_patiently(s3, &request, &status, &reply);
        if (!error) {
            error = s3_reply_listing(&reply, s3->address.prefix, visit, context, &next);
        }
        if (!error && next && (page == MAX_PAGES || (token && strcmp(next, token) == 0))) {
            error = error_new(ERROR_FAILED, "the server's listing does not end");
        }
        free(url);
        free(token);
        token = next;
    }
    free(token);
    buffer_free(&reply);
    return error;
}

static struct error *get(struct store *store, const char *name, uint64_t offset, size_t size,
                         struct buffer *content)
{
    struct s3 *s3 = (struct s3 *)store;
    char *url = object_url(s3, name);
    char *range = alloc_format("Range: bytes=%" PRIu64 "-%" PRIu64, offset, offset + size - 1);
    struct http_request request = {url, NULL, {range}, max_u64(size, MAX_ERROR_SIZE)};
    long status;
    struct error *error = ask_patiently(s3, &request, &status, content);
    free(range);
    free(url);
    if (status == HTTP_RANGE_NOT_SATISFIABLE) {
        error_free(error);
        content->size = 0;
        return NULL;
    }
    if (!error && status == HTTP_OK && offset) {
        return error_new(ERROR_FAILED, "the server does not serve ranges");
    }
    content->size = min_u64(content->size, size);
    return error;
}

static struct error *add(struct store *store, const char *name, const struct buffer *content)
{
    struct s3 *s3 = (struct s3 *)store;
    char *url = object_url(s3, name);
    struct http_request request = {url, content, {"If-None-Match: *"}, MAX_ERROR_SIZE};
    struct buffer reply = {0};
    long status;
    struct error *error = ask(s3, &request, &status, &reply);
    buffer_free(&reply);
    free(url);
    return error;
}

static void release(struct store *store)
{
    struct s3 *s3 = (struct s3 *)store;
    http_close(s3->http);
    s3_address_free(&s3->address);
    free(s3);
}

struct error *s3_open(const char *address, struct store **store)
{
    static const struct store_methods methods = {list, get, add, release};
    struct s3 *s3 = alloc_zeroed(sizeof(*s3));
    s3->store.methods = &methods;
    s3->store.adding_profile = SANDBOX_FETCH;
    struct error *error = s3_address_parse(address, &s3->address);
    if (!error) {
        const struct s3_address *found = &s3->address;
        struct http_settings settings = {
            found->region,    found->key_id,           found->secret,      found->token,
            found->ca_bundle, &s3->store.is_cancelled, STORE_STALL_SECONDS};
        error = http_open(&settings, &s3->http);
    }
    if (error) {
        release(&s3->store);
        return error;
    }
    *store = &s3->store;
    return NULL;
}
