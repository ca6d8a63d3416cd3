#include "replayer/disk_history.h"

#include <string.h>

/* One tree holds all the disks, one after the other. */
#define KEYS_PER_DISK (MAX_DISK_SIZE / BLOCK_SIZE)
_Static_assert(KEYS_PER_DISK <= BIT(TREE_KEY_BITS) / RECORDING_MAX_DISKS, "every block has a key");

static uint64_t offset_of(uint64_t key)
{
    return key % KEYS_PER_DISK * BLOCK_SIZE;
}

static void add_keys(struct key_list *list, unsigned disk, uint64_t offset, size_t size)
{
    uint64_t first = offset / BLOCK_SIZE;
    uint64_t end = align_up(offset + size, BLOCK_SIZE) / BLOCK_SIZE;
    key_list_add_range(list, disk * KEYS_PER_DISK + first, size ? end - first : 0);
}

static struct error *damaged(void)
{
    return error_new(ERROR_FAILED, "cannot read a disk: the cache of checkpoints is damaged");
}

struct reading {
    struct block_store *store;
    struct disk_source image;
    uint64_t offset;
    uint8_t *data;
    size_t size;
    struct error *error;
};

static bool read_block(void *context, uint64_t key, const struct block_ref *block, bool is_listed)
{
    (void)is_listed;
    struct reading *reading = context;
    uint64_t start = max_u64(offset_of(key), reading->offset);
    size_t size = min_u64(offset_of(key) + BLOCK_SIZE, reading->offset + reading->size) - start;
    uint8_t *into = reading->data + (start - reading->offset);
    if (block->place == BLOCK_ABSENT) {
        reading->error = reading->image.read(reading->image.context, start, into, size);
        return !reading->error;
    }
    uint8_t data[BLOCK_SIZE];
    if (!block_get(reading->store, block, data, sizeof(data))) {
        return false;
    }
    memcpy(into, data + start % BLOCK_SIZE, size);
    return true;
}

static struct error *read_past(void *context, uint64_t offset, void *data, size_t size)
{
    const struct past_disk *disk = context;
    const struct disk_history *history = disk->history;
    struct disk_source image = stored_disk_source(&history->stored[disk->index]);
    if (history->root.place == BLOCK_ABSENT) {
        return image.read(image.context, offset, data, size);
    }
    struct reading reading = {history->store, image, offset, data, size, NULL};
    struct key_list keys = {0};
    add_keys(&keys, disk->index, offset, size);
    if (!tree_walk(history->store, &history->root, &history->root, &keys, read_block, &reading) &&
        !reading.error) {
        reading.error = damaged();
    }
    key_list_free(&keys);
    return reading.error;
}

struct disk_source disk_history_source(struct disk_history *history, unsigned disk)
{
    history->disks[disk] = (struct past_disk){history, disk};
    return (struct disk_source){&history->disks[disk], history->stored[disk].digest.size,
                                read_past};
}

void disk_history_note_write(struct disk_history *history, unsigned disk, uint64_t offset,
                             size_t size)
{
    if (!history->store) {
        return;
    }
    size_t capacity = history->written.capacity;
    add_keys(&history->written, disk, offset, size);
    /* Repeats go whenever the list has had to grow, so it grows ever more rarely. */
    if (history->written.capacity != capacity) {
        key_list_sort(&history->written);
    }
}

struct saving {
    struct overlay *const *overlays;
    uint8_t data[BLOCK_SIZE];
};

static const void *current_block(void *context, uint64_t key)
{
    struct saving *saving = context;
    struct disk_source disk = overlay_view(saving->overlays[key / KEYS_PER_DISK]);
    size_t size = min_u64(BLOCK_SIZE, disk.size - offset_of(key));
    memset(saving->data + size, 0, BLOCK_SIZE - size);
    struct error *error = disk.read(disk.context, offset_of(key), saving->data, size);
    const void *data = error ? NULL : saving->data;
    error_free(error);
    return data;
}

bool disk_history_save(struct disk_history *history, struct overlay *const *overlays, bool lasting,
                       struct block_ref *root)
{
    struct saving saving = {.overlays = overlays};
    key_list_sort(&history->written);
    return tree_update(history->store, root, lasting, &history->written, current_block, &saving);
}

void disk_history_rebase(struct disk_history *history, const struct block_ref *root)
{
    struct block_ref retained = block_retain(root);
    block_release(history->store, &history->root);
    history->root = retained;
    history->written.count = 0;
}

/* The final digest reads every extent that is marked. A mark too many changes nothing. */
static bool mark_written(void *context, uint64_t key, const struct block_ref *block, bool is_listed)
{
    (void)block;
    (void)is_listed;
    struct disk_history *history = context;
    disk_digest_note_write(&history->stored[key / KEYS_PER_DISK].digest, offset_of(key), 1);
    return true;
}

bool disk_history_restore(struct disk_history *history, const struct block_ref *root)
{
    bool succeeded =
        root->place == BLOCK_ABSENT || tree_walk(history->store, root, &history->root,
                                                 &(struct key_list){0}, mark_written, history);
    disk_history_rebase(history, root);
    return succeeded;
}

struct copying {
    struct overlay *const *overlays;
    struct error *error;
};

static bool copy_block(void *context, uint64_t key, const struct block_ref *block, bool is_listed)
{
    (void)block;
    (void)is_listed;
    struct copying *copying = context;
    struct overlay *overlay = copying->overlays[key / KEYS_PER_DISK];
    struct disk_source disk = overlay_view(overlay);
    uint8_t data[BLOCK_SIZE];
    size_t size = min_u64(BLOCK_SIZE, disk.size - offset_of(key));
    copying->error = disk.read(disk.context, offset_of(key), data, size);
    if (!copying->error) {
        copying->error = overlay_write(overlay, offset_of(key), data, size, &size);
    }
    return !copying->error;
}

struct error *disk_history_copy_up(struct disk_history *history, struct overlay *const *overlays)
{
    struct copying copying = {.overlays = overlays};
    bool succeeded = tree_walk(history->store, &history->root, &(struct block_ref){0},
                               &(struct key_list){0}, copy_block, &copying);
    return succeeded || copying.error ? copying.error : damaged();
}

void disk_history_free(struct disk_history *history)
{
    block_release(history->store, &history->root);
    key_list_free(&history->written);
}
