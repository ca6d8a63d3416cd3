#include "proto/images.h"

#include "base/alloc.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define BOOT_PART_SIZE MIB
/* Appending takes a sixth of the work, and only one thread can do it at a time. */
#define MAX_THREADS 6

/* Threads take extents in turn, prepare them side by side, and append them in the same turns. */
struct disk_writer {
    struct chunk_writer *writer;
    struct disk_source source;
    find_data_fn *find_data;

    pthread_mutex_t lock;
    pthread_cond_t turn_ended;
    uint64_t offset; /* of the next extent to take */
    uint64_t turns_taken;
    uint64_t turns_ended;
    struct error *error;

    /* These belong to the thread whose turn it is. */
    struct disk_digest *digest;
    Recount__DiskMap map; /* of the extents written since the last one */
    uint64_t indexes[MAX_EXTENTS_PER_MAP];
    uint8_t digests[MAX_EXTENTS_PER_MAP][DISK_DIGEST_SIZE];
};

/* One thread's extent. */
struct job {
    uint64_t turn;
    struct extent extent;
    bool has_data;
    struct chunk_encoder encoder;
    uint8_t data[EXTENT_SIZE];
};

static Recount__Data data_message(const uint8_t *data, size_t size)
{
    Recount__Data message = RECOUNT__DATA__INIT;
    message.bytes = (ProtobufCBinaryData){size, (uint8_t *)data};
    return message;
}

struct error *images_write_boot(struct chunk_writer *writer, chunk_kind kind, const uint8_t *data,
                                size_t size)
{
    struct error *error = NULL;
    for (size_t done = 0; done < size && !error; done += BOOT_PART_SIZE) {
        Recount__Data message = data_message(data + done, min_u64(BOOT_PART_SIZE, size - done));
        error = chunk_write(writer, kind, &message.base);
    }
    return error;
}

static struct error *write_map(struct disk_writer *disk)
{
    if (!disk->map.n_extents) {
        return NULL;
    }
    disk->map.extents = disk->indexes;
    disk->map.digests.data = (uint8_t *)disk->digests;
    disk->map.digests.len = disk->map.n_extents * DISK_DIGEST_SIZE;
    struct error *error =
        chunk_write(disk->writer, RECOUNT__CHUNK_KIND__CHUNK_DISK_MAP, &disk->map.base);
    disk->map.n_extents = 0;
    return error;
}

static bool take_extent(struct disk_writer *disk, struct job *job)
{
    pthread_mutex_lock(&disk->lock);
    bool has_work = disk->offset < disk->source.size && !disk->error;
    if (has_work) {
        job->turn = disk->turns_taken++;
        job->extent = (struct extent){.index = disk->offset / EXTENT_SIZE};
        disk->offset = disk->find_data(disk->source.context, (job->extent.index + 1) * EXTENT_SIZE);
    }
    pthread_mutex_unlock(&disk->lock);
    return has_work;
}

static struct error *prepare_extent(const struct disk_writer *disk, struct job *job)
{
    struct disk_source source = disk->source;
    size_t size = extent_size(source.size, job->extent.index);
    struct error *error =
        source.read(source.context, job->extent.index * EXTENT_SIZE, job->data, size);
    job->has_data = !error && extent_hash(job->data, size, job->extent.digest);
    if (!job->has_data) {
        return error;
    }
    Recount__Data message = data_message(job->data, size);
    return chunk_encode(&job->encoder, disk->writer, RECOUNT__CHUNK_KIND__CHUNK_DISK_DATA,
                        &message.base);
}

static struct error *append_extent(struct disk_writer *disk, const struct job *job)
{
    struct error *error =
        chunk_copy(disk->writer, RECOUNT__CHUNK_KIND__CHUNK_DISK_DATA, &job->encoder.payload);
    if (error) {
        return error;
    }
    disk_digest_add_extent(disk->digest, &job->extent);
    disk->indexes[disk->map.n_extents] = job->extent.index;
    memcpy(disk->digests[disk->map.n_extents], job->extent.digest, DISK_DIGEST_SIZE);
    return ++disk->map.n_extents == MAX_EXTENTS_PER_MAP ? write_map(disk) : NULL;
}

/* Returns false if an earlier turn failed. */
static bool await_turn(struct disk_writer *disk, uint64_t turn)
{
    pthread_mutex_lock(&disk->lock);
    while (disk->turns_ended != turn) {
        pthread_cond_wait(&disk->turn_ended, &disk->lock);
    }
    bool is_sound = !disk->error;
    pthread_mutex_unlock(&disk->lock);
    return is_sound;
}

static void end_turn(struct disk_writer *disk, struct error *error)
{
    pthread_mutex_lock(&disk->lock);
    if (disk->error) {
        error_free(error);
    } else {
        disk->error = error;
    }
    disk->turns_ended++;
    pthread_cond_broadcast(&disk->turn_ended);
    pthread_mutex_unlock(&disk->lock);
}

static void *write_extents(void *context)
{
    struct disk_writer *disk = context;
    struct job *job = alloc_zeroed(sizeof(*job));
    while (take_extent(disk, job)) {
        struct error *error = prepare_extent(disk, job);
        if (await_turn(disk, job->turn) && !error && job->has_data) {
            error = append_extent(disk, job);
        }
        end_turn(disk, error);
    }
    chunk_encoder_free(&job->encoder);
    free(job);
    return NULL;
}

/* The caller works too, so a thread that cannot start only costs time. */
static void write_on_every_processor(struct disk_writer *disk)
{
    cpu_set_t allowed;
    size_t processors = sched_getaffinity(0, sizeof(allowed), &allowed) ? 1 : CPU_COUNT(&allowed);
    pthread_t helpers[MAX_THREADS - 1];
    size_t count = 0;
    while (count + 1 < min_u64(processors, MAX_THREADS) &&
           pthread_create(&helpers[count], NULL, write_extents, disk) == 0) {
        count++;
    }
    write_extents(disk);
    while (count) {
        pthread_join(helpers[--count], NULL);
    }
}

struct error *images_write_disk(struct chunk_writer *writer, uint32_t disk,
                                struct disk_source source, find_data_fn *find_data,
                                struct disk_digest *digest)
{
    struct disk_writer state = {
        .writer = writer,
        .source = source,
        .find_data = find_data,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .turn_ended = PTHREAD_COND_INITIALIZER,
        .offset = find_data(source.context, 0),
        .digest = digest,
        .map = RECOUNT__DISK_MAP__INIT,
    };
    state.map.disk = disk;
    write_on_every_processor(&state);
    return state.error ? state.error : write_map(&state);
}
