#include "analyzers/map.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

/* Most keys are eight bytes, which take less time to hash than a call into the library does. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#define FIRST_BUCKET_COUNT 16

struct map_entry {
    struct map_entry *next;
    void *value;
    uint64_t hash;
    size_t key_size;
    uint8_t key[];
};

/* Returns the link that points to the key's entry, or the NULL link that ends its bucket. */
static struct map_entry **find_link(const struct map *map, const void *key, size_t key_size,
                                    uint64_t hash)
{
    struct map_entry **link = &map->buckets[hash & (map->bucket_count - 1)];
    while (*link && ((*link)->hash != hash || (*link)->key_size != key_size ||
                     memcmp((*link)->key, key, key_size) != 0)) {
        link = &(*link)->next;
    }
    return link;
}

static void grow(struct map *map)
{
    size_t count = max_u64(FIRST_BUCKET_COUNT, map->bucket_count * 2);
    struct map_entry **buckets = alloc_zeroed(count * sizeof(struct map_entry *));
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];
            map->buckets[i] = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = count;
}

void *map_get(const struct map *map, const void *key, size_t key_size)
{
    if (map->count == 0) {
        return NULL;
    }
    const struct map_entry *entry = *find_link(map, key, key_size, XXH3_64bits(key, key_size));
    return entry ? entry->value : NULL;
}

void *map_take(struct map *map, const void *key, size_t key_size)
{
    if (map->count == 0) {
        return NULL;
    }
    struct map_entry **link = find_link(map, key, key_size, XXH3_64bits(key, key_size));
    struct map_entry *entry = *link;
    if (!entry) {
        return NULL;
    }
    void *value = entry->value;
    *link = entry->next;
    map->count--;
    free(entry);
    return value;
}

void map_put(struct map *map, const void *key, size_t key_size, void *value)
{
    if (map->count == map->bucket_count) {
        grow(map);
    }
    uint64_t hash = XXH3_64bits(key, key_size);
    struct map_entry **link = find_link(map, key, key_size, hash);
    if (!*link) {
        *link = alloc_zeroed(sizeof(**link) + key_size);
        (*link)->hash = hash;
        (*link)->key_size = key_size;
        memcpy((*link)->key, key, key_size);
        map->count++;
    }
    (*link)->value = value;
}

void **map_values(const struct map *map)
{
    void **values = alloc_resize(NULL, map->count, sizeof(*values));
    size_t count = 0;
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (const struct map_entry *entry = map->buckets[i]; entry; entry = entry->next) {
            values[count++] = entry->value;
        }
    }
    return values;
}

void map_free(struct map *map, void (*free_value)(void *value))
{
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];
            map->buckets[i] = entry->next;
            if (free_value) {
                free_value(entry->value);
            }
            free(entry);
        }
    }
    free(map->buckets);
    *map = (struct map){0};
}
