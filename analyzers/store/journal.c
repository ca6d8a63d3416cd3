#include "analyzers/store/journal.h"

#include "base/alloc.h"
#include "base/cursor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define BLOCK_SIZE (256 * KIB)
#define COMPRESSION_LEVEL 1

/* What an event points to follows its record. A size of 0 stands for NULL. */
struct record {
    struct guest_event event;
    uint32_t facts_size;
    uint32_t path_size;
    uint32_t target_size;
};

static uint32_t string_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static void seal_tail(struct journal *journal)
{
    size_t bound = ZSTD_compressBound(journal->tail.size);
    uint8_t *packed = alloc_resize(NULL, bound, 1);
    size_t size =
        ZSTD_compress(packed, bound, journal->tail.data, journal->tail.size, COMPRESSION_LEVEL);
    assert(!ZSTD_isError(size));
    journal->blocks = alloc_grow(journal->blocks, &journal->block_capacity,
                                 journal->block_count + 1, sizeof(*journal->blocks));
    journal->blocks[journal->block_count++] = (struct buffer){alloc_copy(packed, size), size, size};
    journal->tail.size = 0;
    free(packed);
}

void journal_append(struct journal *journal, const struct guest_event *event)
{
    struct record record = {
        .event = *event,
        .facts_size = event->facts ? sizeof(*event->facts) : 0,
        .path_size = string_size(event->path),
        .target_size = string_size(event->target),
    };
    buffer_append(&journal->tail, &record, sizeof(record));
    buffer_append(&journal->tail, event->facts, record.facts_size);
    buffer_append(&journal->tail, event->path, record.path_size);
    buffer_append(&journal->tail, event->target, record.target_size);
    if (journal->tail.size >= BLOCK_SIZE) {
        seal_tail(journal);
    }
}

static const char *take_string(struct cursor *cursor, size_t size)
{
    return size ? (const char *)cursor_take(cursor, size) : NULL;
}

static void play_records(const struct buffer *records, struct event_sink sink)
{
    struct cursor cursor = cursor_over(records->data, records->size);
    while (cursor_remaining(&cursor) > 0) {
        struct record record;
        struct object_facts facts;
        memcpy(&record, cursor_take(&cursor, sizeof(record)), sizeof(record));
        if (record.facts_size) {
            record.event.facts = memcpy(&facts, cursor_take(&cursor, sizeof(facts)), sizeof(facts));
        }
        record.event.path = take_string(&cursor, record.path_size);
        record.event.target = take_string(&cursor, record.target_size);
        sink.handle(sink.context, &record.event);
    }
}

void journal_play(const struct journal *journal, struct event_sink sink)
{
    struct buffer records = {0};
    for (size_t i = 0; i < journal->block_count; i++) {
        const struct buffer *block = &journal->blocks[i];
        size_t size = ZSTD_getFrameContentSize(block->data, block->size);
        records.size = 0;
        size_t unpacked =
            ZSTD_decompress(buffer_extend(&records, size), size, block->data, block->size);
        assert(unpacked == size);
        play_records(&records, sink);
    }
    buffer_free(&records);
    play_records(&journal->tail, sink);
}

void journal_free(struct journal *journal)
{
    for (size_t i = 0; i < journal->block_count; i++) {
        buffer_free(&journal->blocks[i]);
    }
    free(journal->blocks);
    buffer_free(&journal->tail);
    *journal = (struct journal){0};
}
