#include "rewrite.h"

static struct error *copy_chunk(struct chunk_reader *reader, chunk_kind kind,
                                struct chunk_writer *writer, const struct rewriter *rewriter)
{
    if (kind == RECOUNT__CHUNK_KIND__CHUNK_EVENTS && rewriter->edit_batch) {
        struct batch batch = {0};
        struct error *error = batch_decode(&batch, reader);
        if (!error) {
            rewriter->edit_batch(rewriter->context, &batch);
            error = batch_write(&batch, writer);
        }
        batch_free(&batch);
        return error;
    }
    ProtobufCMessage *message;
    struct error *error = chunk_decode(reader, &message);
    if (!error && rewriter->edit_message) {
        rewriter->edit_message(rewriter->context, kind, message);
    }
    if (!error) {
        error = chunk_write(writer, kind, message);
    }
    chunk_free_message(message);
    return error;
}

struct error *rewrite_recording(const char *from, const char *to, const struct rewriter *rewriter)
{
    struct chunk_reader *reader = NULL;
    struct chunk_writer *writer = NULL;
    struct chunk chunk = {0};
    struct error *error = chunk_reader_open(from, &reader, &chunk.end);
    if (error) {
        return error;
    }
    error = chunk_writer_create(to, &writer);
    for (size_t index = 0; !error && !(error = chunk_read(reader, chunk.end, &chunk)); index++) {
        unsigned copies = rewriter->copies ? rewriter->copies(rewriter->context, index) : 1;
        for (unsigned i = 0; i < copies && !error; i++) {
            error = copy_chunk(reader, chunk.kind, writer, rewriter);
        }
    }
    chunk_writer_close(writer);
    chunk_reader_close(reader);
    if (error->kind != ERROR_TRUNCATED) {
        return error;
    }
    error_free(error);
    return NULL;
}
