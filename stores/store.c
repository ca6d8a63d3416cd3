#include "base/alloc.h"
#include "stores/backend.h"
#include "stores/object.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATOR "://"

static const struct {
    const char *prefix;
    store_opener *open;
} schemes[] = {{"file" SEPARATOR, directory_open}, {"s3" SEPARATOR, s3_open}};

bool store_is_url(const char *text)
{
    const char *rest = text;
    while (isalnum((unsigned char)*rest)) {
        rest++;
    }
    return rest != text && strncmp(rest, SEPARATOR, strlen(SEPARATOR)) == 0;
}

static struct error *open_store(const char *url, struct store **store)
{
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
        size_t length = strlen(schemes[i].prefix);
        if (strncmp(url, schemes[i].prefix, length) == 0) {
            return error_wrap(schemes[i].open(url + length, store), "%s", url);
        }
    }
    return error_new(ERROR_USAGE,
                     "'%s' is not a store; write file:///DIRECTORY or s3://BUCKET/FOLDER", url);
}

/* Takes off the end of `url` what does not change which store it is. */
static struct error *trim(struct store_set *set, char *url)
{
    char *mark = strrchr(url, '#');
    uint64_t choice;
    if (mark && object_parse_recording(mark + 1, &choice)) {
        if (set->has_choice && choice != set->choice) {
            return error_new(ERROR_USAGE, "%s names another recording than an earlier URL", url);
        }
        set->has_choice = true;
        set->choice = choice;
        *mark = '\0';
    }
    size_t length = strlen(url);
    if (length > 1 && url[length - 1] == '/' && url[length - 2] != '/') {
        url[length - 1] = '\0';
    }
    return NULL;
}

static struct error *add_store(struct store_set *set, char *url)
{
    struct error *error = trim(set, url);
    if (error) {
        return error;
    }
    for (size_t i = 0; i < set->count; i++) {
        if (strcmp(url, set->items[i]->url) == 0) {
            return error_new(ERROR_USAGE, "the store %s is named twice", url);
        }
    }
    if (set->count == STORE_MAX_COUNT) {
        return error_new(ERROR_USAGE, "there can be at most %d stores", STORE_MAX_COUNT);
    }
    struct store *store = NULL;
    error = open_store(url, &store);
    if (store) {
        store->url = alloc_string(url);
        pthread_mutex_init(&store->lock, NULL);
        set->items[set->count++] = store;
    }
    return error;
}

struct error *store_set_add(struct store_set *set, const char *urls)
{
    char *copy = alloc_string(urls);
    struct error *error = NULL;
    for (char *url = copy, *next; url && !error; url = next) {
        /* A path may have commas too. */
        next = strchr(url, ',');
        while (next && !store_is_url(next + 1)) {
            next = strchr(next + 1, ',');
        }
        if (next) {
            *next++ = '\0';
        }
        error = add_store(set, url);
    }
    free(copy);
    return error;
}

void store_set_close(struct store_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->items[i]->url);
        set->items[i]->methods->close(set->items[i]);
    }
    *set = (struct store_set){0};
}

enum sandbox_profile store_set_adding_profile(const struct store_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i]->adding_profile == SANDBOX_SHIP) {
            return SANDBOX_SHIP;
        }
    }
    return SANDBOX_FETCH;
}

char *store_set_name(const struct store_set *set)
{
    struct buffer name = {0};
    for (size_t i = 0; i < set->count; i++) {
        buffer_append_format(&name, "%s%s", i ? "," : "", set->items[i]->url);
    }
    return buffer_take_string(&name);
}

const char *store_url(const struct store *store)
{
    return store->url;
}

void store_tell(store_notify_fn *notify, const char *format, ...)
{
    if (notify) {
        va_list arguments;
        va_start(arguments, format);
        char *message = alloc_vformat(format, arguments);
        va_end(arguments);
        notify(message);
        free(message);
    }
}

struct error *store_list(struct store *store, store_entry_fn *visit, void *context)
{
    pthread_mutex_lock(&store->lock);
    struct error *error = store->methods->list(store, visit, context);
    pthread_mutex_unlock(&store->lock);
    return error_wrap(error, "cannot list %s", store->url);
}

struct error *store_get(struct store *store, const char *name, uint64_t offset, size_t size,
                        struct buffer *content)
{
    content->size = 0;
    pthread_mutex_lock(&store->lock);
    struct error *error = store->methods->get(store, name, offset, size, content);
    pthread_mutex_unlock(&store->lock);
    return error_wrap(error, "cannot read %s in %s", name, store->url);
}

struct error *store_add(struct store *store, const char *name, const struct buffer *content)
{
    pthread_mutex_lock(&store->lock);
    struct error *error = store->methods->add(store, name, content);
    pthread_mutex_unlock(&store->lock);
    return error_wrap(error, "cannot add to %s", store->url);
}

void store_cancel(struct store *store)
{
    store->is_cancelled = true;
}
