/* Turns events into rows. The row of a flow waits for the flow's end. */
#include "analyzers/map.h"
#include "analyzers/store/internal.h"
#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Starting a statement costs more than a row does. */
#define FLOWS_PER_INSERT 32

struct writer {
    struct database *database;
    sqlite3_stmt *insert_action;
    sqlite3_stmt *insert_event;
    sqlite3_stmt *insert_flow;
    sqlite3_stmt *insert_flows;
    uint64_t event_count;
    uint64_t action_count;
    struct remembered_action actions[REMEMBERED_ACTIONS]; /* by hash */
    struct flow_row recent[BLOCK_EVENTS];                 /* in order of their starts */
    size_t recent_count;
    struct map lasting; /* by id: the rows of earlier flows that are still open */
};

struct writer *writer_create(struct database *database)
{
    struct writer *writer = alloc_zeroed(sizeof(*writer));
    writer->database = database;
    writer->insert_action = schema_prepare_insert(database, "actions", 1);
    writer->insert_event = schema_prepare_insert(database, "events", 1);
    writer->insert_flow = schema_prepare_insert(database, "flows", 1);
    writer->insert_flows = schema_prepare_insert(database, "flows", FLOWS_PER_INSERT);
    return writer;
}

void writer_destroy(struct writer *writer)
{
    if (writer) {
        map_free(&writer->lasting, free);
        free(writer);
    }
}

static uint64_t action_id(struct writer *writer, const struct occasion *occasion)
{
    struct action action = {.actor = occasion->actor};
    memcpy(action.via, occasion->via, sizeof(action.via));
    struct remembered_action *known =
        &writer->actions[XXH3_64bits(&action, sizeof(action)) % REMEMBERED_ACTIONS];
    if (!known->id || memcmp(&known->action, &action, sizeof(action)) != 0) {
        *known = (struct remembered_action){++writer->action_count, action};
        schema_bind_action(writer->insert_action, known->id, &known->action);
        database_step(writer->database, writer->insert_action);
    }
    return known->id;
}

static void take_moment(struct writer *writer, const struct occasion *occasion,
                        uint64_t moment[MOMENT_COLUMNS])
{
    moment[MOMENT_NUMBER] = writer->event_count++;
    moment[MOMENT_BRANCHES] = occasion->position.branches;
    moment[MOMENT_STEPS] = occasion->position.steps;
    moment[MOMENT_TIME] = occasion->time;
    moment[MOMENT_ACTION] = action_id(writer, occasion);
}

static void bind_numbers(sqlite3_stmt *insert, int first_column, const uint64_t *values, int count)
{
    for (int i = 0; i < count; i++) {
        sqlite3_bind_int64(insert, first_column + i + 1, (int64_t)values[i]);
    }
}

static void insert_flows(struct writer *writer, sqlite3_stmt *insert, const struct flow_row *rows,
                         int count)
{
    for (int i = 0; i < count; i++) {
        bind_numbers(insert, i * FLOW_COLUMNS, rows[i].columns, rows[i].known_count);
        for (int column = rows[i].known_count; column < FLOW_COLUMNS; column++) {
            sqlite3_bind_null(insert, i * FLOW_COLUMNS + column + 1);
        }
    }
    database_step(writer->database, insert);
}

static bool is_open(const struct flow_row *row)
{
    return row->known_count == FLOW_END;
}

static void flush_recent(struct writer *writer)
{
    size_t count = 0;
    for (size_t i = 0; i < writer->recent_count; i++) {
        const struct flow_row *row = &writer->recent[i];
        if (is_open(row)) {
            map_put_u64(&writer->lasting, row->columns[FLOW_ID], alloc_copy(row, sizeof(*row)));
        } else {
            writer->recent[count++] = *row;
        }
    }
    size_t done = 0;
    for (; count - done >= FLOWS_PER_INSERT; done += FLOWS_PER_INSERT) {
        insert_flows(writer, writer->insert_flows, &writer->recent[done], FLOWS_PER_INSERT);
    }
    for (; done < count; done++) {
        insert_flows(writer, writer->insert_flow, &writer->recent[done], 1);
    }
    writer->recent_count = 0;
}

static void start_flow(struct writer *writer, const struct guest_event *event)
{
    if (writer->recent_count == ARRAY_SIZE(writer->recent)) {
        flush_recent(writer);
    }
    struct flow_row *row = &writer->recent[writer->recent_count++];
    take_moment(writer, &event->occasion, &row->columns[FLOW_START]);
    row->columns[FLOW_ID] = event->flow;
    row->columns[FLOW_IS_CONNECTION] = event->type == EVENT_CONNECT;
    row->columns[FLOW_SOURCE] = event->source;
    row->columns[FLOW_DESTINATION] = event->object;
    row->known_count = FLOW_END;
}

static void complete_row(struct writer *writer, struct flow_row *row,
                         const struct guest_event *event)
{
    take_moment(writer, &event->occasion, &row->columns[FLOW_END]);
    row->columns[FLOW_BYTES] = event->bytes;
    row->known_count = event->type == EVENT_COMPLETE ? FLOW_COLUMNS : FLOW_BYTES;
}

/* Flows are numbered in order, so the id tells where among the recent ones to start looking. */
static struct flow_row *find_recent(struct writer *writer, flow_id flow)
{
    uint64_t first = writer->recent[0].columns[FLOW_ID];
    if (flow < first) {
        return NULL;
    }
    for (size_t i = min_u64(writer->recent_count, flow - first + 1); i > 0; i--) {
        if (writer->recent[i - 1].columns[FLOW_ID] == flow) {
            return &writer->recent[i - 1];
        }
    }
    return NULL;
}

/* The end of a flow that is not open means nothing, and is left out. */
static void end_flow(struct writer *writer, const struct guest_event *event)
{
    struct flow_row *row = find_recent(writer, event->flow);
    if (row && is_open(row)) {
        complete_row(writer, row, event);
    } else if ((row = map_take_u64(&writer->lasting, event->flow))) {
        complete_row(writer, row, event);
        insert_flows(writer, writer->insert_flow, row, 1);
        free(row);
    }
}

static void insert_event(struct writer *writer, const struct guest_event *event)
{
    uint64_t moment[MOMENT_COLUMNS];
    take_moment(writer, &event->occasion, moment);
    sqlite3_clear_bindings(writer->insert_event);
    bind_numbers(writer->insert_event, 0, moment, MOMENT_COLUMNS);
    schema_bind_event(writer->insert_event, event);
    database_step(writer->database, writer->insert_event);
}

void writer_add(void *context, const struct guest_event *event)
{
    struct writer *writer = context;
    if (writer->database->failure) {
        return;
    }
    if (event->type == EVENT_TRANSFER || event->type == EVENT_CONNECT) {
        start_flow(writer, event);
    } else if (event->type == EVENT_COMPLETE || event->type == EVENT_CANCEL) {
        end_flow(writer, event);
    } else {
        insert_event(writer, event);
    }
}

void writer_finish(struct writer *writer)
{
    flush_recent(writer);
    void **rows = map_values(&writer->lasting);
    for (size_t i = 0; i < writer->lasting.count; i++) {
        insert_flows(writer, writer->insert_flow, rows[i], 1);
    }
    free(rows);
}
