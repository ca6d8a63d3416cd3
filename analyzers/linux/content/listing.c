/* Going through all directories of a file system on a disk. */
#include "analyzers/linux/content/ext4.h"
#include "analyzers/linux/content/inode.h"
#include "analyzers/map.h"
#include "base/alloc.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ROOT_INODE 2
#define MAX_ENTRIES 1000000

struct directory {
    char *path;
    uint64_t number;
};

struct listing {
    struct peek peek;
    struct ext4 *ext4;
    stored_entry_fn *visit;
    void *context;
    size_t entry_count;

    /* All that were found, each once, since a damaged disk may have circles. */
    struct directory *directories;
    size_t directory_count;
    size_t directory_capacity;
    struct map known_directories;
    size_t current;
};

static void add_directory(struct listing *listing, const char *path, uint64_t number)
{
    if (map_get_u64(&listing->known_directories, number)) {
        return;
    }
    map_put_u64(&listing->known_directories, number, listing);
    listing->directories = alloc_grow(listing->directories, &listing->directory_capacity,
                                      listing->directory_count + 1, sizeof(struct directory));
    listing->directories[listing->directory_count++] =
        (struct directory){alloc_string(path), number};
}

static void visit_link(struct listing *listing, const char *path, const struct content_file *link)
{
    struct cached_page page = {0};
    ext4_complete_page(listing->ext4, link, 0, &page);
    if (link->size > 0 && link->size < sizeof(page.data) && !listing->peek.error) {
        page.data[link->size] = 0;
        listing->visit(listing->context,
                       &(struct stored_entry){.path = path, .target = (const char *)page.data});
    }
}

static void visit_inode(struct listing *listing, const char *path, uint64_t number)
{
    struct content_file file = ext4_describe(listing->ext4, number);
    if (S_ISDIR(file.mode)) {
        add_directory(listing, path, number);
    } else if (S_ISLNK(file.mode)) {
        visit_link(listing, path, &file);
    } else if (S_ISREG(file.mode)) {
        struct stored_entry entry = {path, NULL, number, ext4_generation(listing->ext4, number)};
        listing->visit(listing->context, &entry);
    }
}

static bool visit_name(void *context, const char *name, size_t length, uint64_t number)
{
    struct listing *listing = context;
    if (++listing->entry_count > MAX_ENTRIES) {
        peek_fail(&listing->peek, "its file system has more than %d entries", MAX_ENTRIES);
        return false;
    }
    /* Each entry has a new allowance, and the number of entries has its own bound. */
    listing->peek.steps = 0;
    char *path =
        alloc_format("%s/%.*s", listing->directories[listing->current].path, (int)length, name);
    if (strlen(path) < PATH_MAX) {
        visit_inode(listing, path, number);
    }
    free(path);
    return !listing->peek.error;
}

struct error *content_list(const struct content *content, gva_t super, stored_entry_fn *visit,
                           void *context)
{
    struct listing listing = {.peek.content = content, .visit = visit, .context = context};
    listing.ext4 = ext4_open(&listing.peek, super);
    add_directory(&listing, "", ROOT_INODE);
    for (; listing.current < listing.directory_count; listing.current++) {
        if (listing.ext4 && !listing.peek.error) {
            ext4_read_directory(listing.ext4, listing.directories[listing.current].number,
                                visit_name, &listing);
        }
        free(listing.directories[listing.current].path);
    }
    ext4_close(listing.ext4);
    free(listing.directories);
    map_free(&listing.known_directories, NULL);
    return listing.peek.error;
}
