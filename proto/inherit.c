#include "proto/inherit.h"

#include "proto/framing.h"
#include "proto/joins.h"

struct error *inherit_images(struct chunk_writer *child, struct reader *parent)
{
    struct chunk_reader *chunks = reader_chunks(parent);
    struct chunk chunk = {.end = sizeof(struct preamble)};
    struct error *error = NULL;
    while (!error && !(error = chunk_read(chunks, chunk.end, &chunk)) &&
           chunk.kind != RECOUNT__CHUNK_KIND__CHUNK_START) {
        error = chunk_copy(child, chunk.kind, chunk_payload(chunks));
    }
    return error;
}

static struct error *write_start(struct chunk_writer *child, const Recount__Start *inherited,
                                 const struct log_point *point, const struct join_origin *origin)
{
    Recount__Join join = RECOUNT__JOIN__INIT;
    join.program = (char *)origin->program;
    join.engine = (char *)origin->engine;
    join.parent_path = (char *)origin->parent_path;
    join.parent_identity = (ProtobufCBinaryData){LINK_SIZE, (uint8_t *)origin->parent_identity};
    join.branches = point->position.branches;
    join.steps = point->position.steps;
    join.elapsed = point->elapsed;
    join.time = origin->time;

    size_t kept = joins_passed(inherited, point->position, point->elapsed);
    if (kept == MAX_JOINS) {
        return error_new(ERROR_FAILED, "a recording can have at most %d ancestors", MAX_JOINS);
    }
    Recount__Join *joins[MAX_JOINS];
    for (size_t i = 0; i < kept; i++) {
        joins[i] = inherited->joins[i];
    }
    joins[kept] = &join;

    Recount__Start start = RECOUNT__START__INIT;
    start.time = inherited->time;
    start.joins = joins;
    start.n_joins = kept + 1;
    return chunk_write(child, RECOUNT__CHUNK_KIND__CHUNK_START, &start.base);
}

struct error *inherit_log(struct chunk_writer *child, struct reader *parent,
                          const struct log_point *point, const struct join_origin *origin)
{
    const struct recording *recording = reader_recording(parent);
    struct chunk_reader *chunks = reader_chunks(parent);
    struct error *error = write_start(child, recording->start, point, origin);
    for (struct chunk chunk = {.end = recording->image_bytes};
         !error && chunk.end < point->marked_end;) {
        error = chunk_read(chunks, chunk.end, &chunk);
        if (!error) {
            error = chunk_copy(child, chunk.kind, chunk_payload(chunks));
        }
    }
    return error;
}
