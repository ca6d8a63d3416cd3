#include "analyzers/diffusion/diffusion.h"

#include "analyzers/diffusion/catalog.h"
#include "base/alloc.h"

#include <stdlib.h>

struct secret {
    object_id file;
    struct position since;
};

struct query {
    struct propagation *propagation;
    struct map secrets;    /* by file */
    void **by_time;        /* the same */
    size_t next_to_mature; /* the first of those whose time has not come */
};

static void add_secret(void *context, object_id file, struct position since)
{
    struct query *query = context;
    struct secret *secret = map_get_u64(&query->secrets, file);
    if (!secret) {
        map_put_u64(&query->secrets, file,
                    alloc_copy(&(struct secret){file, since}, sizeof(*secret)));
    } else if (position_before(since, secret->since)) {
        secret->since = since;
    }
}

static int compare_by_time(const void *first, const void *second)
{
    const struct secret *a = *(void *const *)first;
    const struct secret *b = *(void *const *)second;
    if (position_equal(a->since, b->since)) {
        return (a->file > b->file) - (a->file < b->file);
    }
    return position_before(a->since, b->since) ? -1 : 1;
}

static bool has_matured(const struct secret *secret, const struct guest_event *event)
{
    return !position_before(event->occasion.position, secret->since);
}

/* A file becomes a secret when it has both appeared and got the name, in either order. */
static void propagate(void *context, const struct guest_event *event)
{
    struct query *query = context;
    propagation_handle(query->propagation, event);
    if (event->type == EVENT_DESCRIBE) {
        const struct secret *secret = map_get_u64(&query->secrets, event->object);
        if (secret && has_matured(secret, event)) {
            propagation_add_secret(query->propagation, secret->file);
        }
    }
    while (event->is_new && query->next_to_mature < query->secrets.count &&
           has_matured(query->by_time[query->next_to_mature], event)) {
        const struct secret *secret = query->by_time[query->next_to_mature++];
        propagation_add_secret(query->propagation, secret->file);
    }
}

static void add_name(void *context, const struct guest_event *event)
{
    catalog_add(context, event);
}

static struct error *find_secrets(struct store *store, const char *const *paths, size_t path_count,
                                  struct query *query)
{
    struct catalog catalog = {0};
    struct error *error = store_play_names(store, (struct event_sink){add_name, &catalog});
    for (size_t i = 0; i < path_count && !error; i++) {
        error = catalog_find(&catalog, paths[i], add_secret, query);
    }
    catalog_free(&catalog);
    return error;
}

struct error *diffusion_trace(struct store *store, struct position until, const char *const *paths,
                              size_t path_count, struct propagation *propagation)
{
    struct query query = {.propagation = propagation};
    struct error *error = find_secrets(store, paths, path_count, &query);
    if (!error) {
        query.by_time = map_values(&query.secrets);
        qsort(query.by_time, query.secrets.count, sizeof(*query.by_time), compare_by_time);
        error = store_play(store, until, (struct event_sink){propagate, &query});
    }
    if (!error) {
        propagation_finish(propagation);
    }
    free(query.by_time);
    map_free(&query.secrets, free);
    return error;
}
