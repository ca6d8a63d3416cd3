/*
 * A hash map from runs of bytes to pointers. It copies its keys and does not own its values.
 * A zeroed struct is an empty map. The order of iteration depends only on the keys put in.
 */
#pragma once

#include "base/util.h"

struct map_entry;

struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    size_t count;
};

/* These return NULL for a key that is absent. map_take() removes the entry. */
void *map_get(const struct map *map, const void *key, size_t key_size);
void *map_take(struct map *map, const void *key, size_t key_size);

/* Adds an entry or replaces its value. */
void map_put(struct map *map, const void *key, size_t key_size, void *value);

/* Returns a new array of the map's `count` values, which stays valid while the map changes. */
void **map_values(const struct map *map);

/* Empties the map. `free_value` may be NULL. */
void map_free(struct map *map, void (*free_value)(void *value));

/* The same, for keys that are numbers or addresses. */
static inline void *map_get_u64(const struct map *map, uint64_t key)
{
    return map_get(map, &key, sizeof(key));
}

static inline void *map_take_u64(struct map *map, uint64_t key)
{
    return map_take(map, &key, sizeof(key));
}

static inline void map_put_u64(struct map *map, uint64_t key, void *value)
{
    map_put(map, &key, sizeof(key), value);
}
