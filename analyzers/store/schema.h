/*
 * The tables of a store, which docs/tracing-store.md describes, and their rows as C has them.
 *
 * Events are numbered from 0. A row of `flows` is two of them, its start and its end, and a row of
 * `events` is any other. The numbers are cut into blocks. A flow is found by its start, and if it
 * ends in a later block also by its end, so a block can be read alone and played in either order.
 */
#pragma once

#include "analyzers/events.h"
#include "analyzers/store/database.h"

#define BLOCK_EVENTS 1024
#define SQL_TEXT(value) #value
#define SQL_NUMBER(macro) SQL_TEXT(macro)
#define SQL_LEAVES_BLOCK "ended / " SQL_NUMBER(BLOCK_EVENTS) " > number / " SQL_NUMBER(BLOCK_EVENTS)

/* A row of `actions`. Few differ, so an event holds only the row's id. */
struct action {
    struct actor actor;
    char via[OPERATION_SIZE];
};

/* The columns that say which event it is, when it happened, and by which action. */
enum moment_column {
    MOMENT_NUMBER,
    MOMENT_BRANCHES,
    MOMENT_STEPS,
    MOMENT_TIME,
    MOMENT_ACTION,
    MOMENT_COLUMNS,
};

/* All are integers. Those from FLOW_END on are NULL for a flow that never ended. */
enum flow_column {
    FLOW_START,
    FLOW_ID = FLOW_START + MOMENT_COLUMNS,
    FLOW_IS_CONNECTION,
    FLOW_SOURCE,
    FLOW_DESTINATION,
    FLOW_END,
    FLOW_BYTES = FLOW_END + MOMENT_COLUMNS, /* NULL too if it was cancelled */
    FLOW_COLUMNS,
};

struct flow_row {
    uint64_t columns[FLOW_COLUMNS];
    int known_count; /* the rest are NULL */
};

void schema_create(struct database *database);

/* A statement that inserts `row_count` rows, with a parameter for each value. */
sqlite3_stmt *schema_prepare_insert(struct database *database, const char *table, size_t row_count);

/* These two leave out the moment, which comes first in the row. */
void schema_bind_event(sqlite3_stmt *insert, const struct guest_event *event);

/* The event points to `facts` and into the row. False if the row makes no sense. */
bool schema_read_event(sqlite3_stmt *row, struct guest_event *event, struct object_facts *facts);

void schema_bind_action(sqlite3_stmt *insert, uint64_t id, const struct action *action);
struct action schema_read_action(sqlite3_stmt *row);
