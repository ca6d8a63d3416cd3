#include "cli/jobs/pool.h"

#include "base/alloc.h"
#include "cli/output.h"
#include "cli/stop.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define STOP_CHECK_MILLISECONDS 100
#define SKIP_SIZE (64 * KIB)
#define PIPE_SIZE MIB

struct pool {
    int orders;
    int orders_reader; /* kept open, or an order to a foreman that has died would raise SIGPIPE */
    int parts;
    struct segment_range range; /* of the parts that have yet to begin */
    uint64_t unread;            /* of the one that has */
    bool is_waiting;
};

struct error *pool_start(uint32_t jobs, struct pool **pool, struct post *post)
{
    int orders[2];
    int parts[2];
    pid_t foreman = pipe2(orders, O_CLOEXEC) == 0 && pipe2(parts, O_CLOEXEC) == 0 ? fork() : -1;
    if (foreman < 0) {
        return error_from_errno(errno, "cannot start a process for --jobs");
    }
    close(foreman ? parts[1] : parts[0]);
    if (foreman == 0) {
        close(orders[1]);
        fcntl(parts[1], F_SETPIPE_SZ, PIPE_SIZE);
        *post = foreman_serve(jobs, orders[0], parts[1]);
    } else {
        *pool = alloc_copy(&(struct pool){orders[1], orders[0], .parts = parts[0]}, sizeof(**pool));
    }
    return NULL;
}

static struct error *send_order(const struct pool *pool, struct segment_range range)
{
    return TEMP_FAILURE_RETRY(write(pool->orders, &range, sizeof(range))) < 0
               ? error_from_errno(errno, "cannot reach the process that runs the jobs")
               : NULL;
}

void pool_close(struct pool *pool)
{
    if (!pool) {
        return;
    }
    /* Other processes may have inherited the pipe, so closing it would not tell the foreman. */
    struct pollfd foreman = {.fd = pool->parts};
    if (poll(&foreman, 1, 0) == 0) {
        error_free(send_order(pool, FOREMAN_STOP));
        TEMP_FAILURE_RETRY(poll(&foreman, 1, -1));
    }
    close(pool->orders);
    close(pool->orders_reader);
    close(pool->parts);
    free(pool);
}

struct error *pool_order(struct pool *pool, struct segment_range range)
{
    pool->range = range;
    return range.first < range.end ? send_order(pool, range) : NULL;
}

static struct error *receive(const struct pool *pool, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        struct pollfd parts = {pool->parts, .events = POLLIN};
        bool is_ready = poll(&parts, 1, STOP_CHECK_MILLISECONDS) > 0;
        ssize_t count = is_ready ? read(pool->parts, (uint8_t *)data + done, size - done) : 0;
        if (count <= 0 && (is_ready || stop_is_pending())) {
            return stop_check()
                       ?: error_new(ERROR_FAILED, "the process that runs the jobs has ended");
        }
        done += count;
    }
    return NULL;
}

static struct error *read_part(void *context, void *data, size_t size)
{
    struct pool *pool = context;
    if (size > pool->unread) {
        return error_new(ERROR_FAILED, "a job has left a part that is cut short");
    }
    pool->unread -= size;
    return receive(pool, data, size);
}

static struct error *begin_next_part(struct pool *pool)
{
    uint8_t skipped[SKIP_SIZE];
    struct error *error = NULL;
    while (pool->unread > 0 && !error) {
        error = read_part(pool, skipped, min_u64(pool->unread, sizeof(skipped)));
    }
    pool->range.first++;
    return error ? error : receive(pool, &pool->unread, sizeof(pool->unread));
}

struct error *pool_take(struct pool *pool, struct reader *reader, const char *analyzer,
                        uint64_t segment, struct part_reader **part)
{
    struct error *error = pool->is_waiting ? NULL : send_order(pool, FOREMAN_USE_ALL_JOBS);
    pool->is_waiting = true;
    while (pool->range.first <= segment && !error) {
        error = begin_next_part(pool);
    }
    if (!error && pool->unread == 0) {
        output_note("the job for segment %" PRIu64 " failed, so the merge replays that itself",
                    segment);
        return NULL;
    }
    struct part_label label;
    if (!error) {
        error = read_part(pool, &label, sizeof(label));
    }
    if (error) {
        return error;
    }
    /* The scout may have seen more of a recording that is growing. */
    struct error *mismatch = part_label_check(reader, analyzer, &label);
    if (!mismatch) {
        *part = part_reader_create(reader, &label, "a job's part", read_part, pool);
    }
    error_free(mismatch);
    return NULL;
}
