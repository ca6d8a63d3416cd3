#include "analyzers/diffusion/catalog.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

/* As many links as Linux follows in one path. */
#define MAX_LINK_DEPTH 40
/* A name may have been many links in turn, so the ways through a path can multiply. */
#define MAX_LINKS_FOLLOWED 100000

/* One thing that a path has been: a file, or a link to `target`. */
struct meaning {
    object_id file;
    char *target;
    struct position since;
};

struct entry {
    char *path;
    struct meaning *meanings;
    size_t count;
    size_t capacity;
    struct map known; /* the meanings, by target or by file */
};

struct search {
    const struct catalog *catalog;
    catalog_match_fn *match;
    void *context;
    size_t links_followed;
    bool has_matched;
};

void catalog_add(struct catalog *catalog, const struct guest_event *event)
{
    if (event->type != EVENT_NAME && event->type != EVENT_SYMLINK) {
        return;
    }
    struct entry *entry = map_get(&catalog->by_path, event->path, strlen(event->path));
    if (!entry) {
        entry = alloc_zeroed(sizeof(*entry));
        entry->path = alloc_string(event->path);
        map_put(&catalog->by_path, event->path, strlen(event->path), entry);
    }
    /* The first mention knows when the name was made; later ones only notice it again. */
    const void *key = event->target ? (const void *)event->target : &event->object;
    size_t key_size = event->target ? strlen(event->target) : sizeof(event->object);
    if (map_get(&entry->known, key, key_size)) {
        return;
    }
    map_put(&entry->known, key, key_size, entry);
    entry->meanings =
        alloc_grow(entry->meanings, &entry->capacity, entry->count + 1, sizeof(*entry->meanings));
    entry->meanings[entry->count++] = (struct meaning){
        .file = event->object,
        .target = event->target ? alloc_string(event->target) : NULL,
        .since = event->is_new ? event->occasion.position : (struct position){0},
    };
}

static struct position later(struct position a, struct position b)
{
    return position_before(a, b) ? b : a;
}

/* Paths are kept without a final slash, so the root is the empty string. */
static char *step_into(const char *directory, const char *name, size_t length)
{
    if (length == 1 && name[0] == '.') {
        return alloc_string(directory);
    }
    if (length == 2 && name[0] == '.' && name[1] == '.') {
        const char *slash = strrchr(directory, '/');
        return alloc_format("%.*s", slash ? (int)(slash - directory) : 0, directory);
    }
    return alloc_format("%s/%.*s", directory, (int)length, name);
}

static void walk(struct search *search, const char *start, const char *rest, struct position since,
                 unsigned depth);

/* Tries all that `entry`, a name in `directory`, has been, with `rest` of the path to go. */
static void visit(struct search *search, const struct entry *entry, const char *directory,
                  const char *rest, struct position since, unsigned depth)
{
    for (size_t i = 0; i < entry->count; i++) {
        const struct meaning *meaning = &entry->meanings[i];
        if (!meaning->target && !*rest) {
            search->has_matched = true;
            search->match(search->context, meaning->file, later(since, meaning->since));
        }
        if (meaning->target && depth < MAX_LINK_DEPTH &&
            ++search->links_followed <= MAX_LINKS_FOLLOWED) {
            char *path = alloc_format("%s/%s", meaning->target, rest);
            walk(search, path[0] == '/' ? "" : directory, path, later(since, meaning->since),
                 depth + 1);
            free(path);
        }
    }
}

static void walk(struct search *search, const char *start, const char *rest, struct position since,
                 unsigned depth)
{
    char *directory = alloc_string(start);
    for (rest += strspn(rest, "/"); *rest;) {
        size_t length = strcspn(rest, "/");
        char *path = step_into(directory, rest, length);
        rest += length + strspn(rest + length, "/");
        const struct entry *entry = map_get(&search->catalog->by_path, path, strlen(path));
        if (entry) {
            visit(search, entry, directory, rest, since, depth);
        }
        free(directory);
        directory = path;
    }
    free(directory);
}

static bool lies_below(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    while (length > 0 && directory[length - 1] == '/') {
        length--;
    }
    return strncmp(path, directory, length) == 0 && path[length] == '/';
}

static struct error *explain_absence(const struct catalog *catalog, const char *path)
{
    const char *similar = NULL;
    bool is_directory = false;
    void **entries = map_values(&catalog->by_path);
    for (size_t i = 0; i < catalog->by_path.count; i++) {
        const struct entry *entry = entries[i];
        is_directory |= lies_below(entry->path, path);
        if (!entry->meanings[0].target && strcmp(basename(entry->path), basename(path)) == 0 &&
            (!similar || strcmp(entry->path, similar) < 0)) {
            similar = entry->path;
        }
    }
    free(entries);
    if (is_directory) {
        return error_new(ERROR_FAILED, "%s is a directory in the guest; name the files in it",
                         path);
    }
    return error_new(ERROR_FAILED, "the guest never created or looked up a regular file %s%s%s",
                     path, similar ? "; it did have " : "", similar ? similar : "");
}

struct error *catalog_find(const struct catalog *catalog, const char *path, catalog_match_fn *match,
                           void *context)
{
    struct search search = {.catalog = catalog, .match = match, .context = context};
    walk(&search, "", path, (struct position){0}, 0);
    if (search.links_followed > MAX_LINKS_FOLLOWED) {
        return error_new(ERROR_FAILED,
                         "%s leads through too many symbolic links; name the file "
                         "itself",
                         path);
    }
    return search.has_matched ? NULL : explain_absence(catalog, path);
}

static void free_entry(void *value)
{
    struct entry *entry = value;
    for (size_t i = 0; i < entry->count; i++) {
        free(entry->meanings[i].target);
    }
    map_free(&entry->known, NULL);
    free(entry->meanings);
    free(entry->path);
    free(entry);
}

void catalog_free(struct catalog *catalog)
{
    map_free(&catalog->by_path, free_entry);
}
