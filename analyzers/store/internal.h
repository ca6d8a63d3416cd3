/* What the files of a store share. */
#pragma once

#include "analyzers/store/schema.h"
#include "analyzers/store/store.h"

/* How many actions a writer or a player remembers. A writer that forgets one stores it again. */
#define REMEMBERED_ACTIONS 4096

struct remembered_action {
    uint64_t id; /* from 1 */
    struct action action;
};

struct store {
    struct database database;
    struct writer *writer; /* until it is finished */
    struct player *player; /* from then on */
    sqlite3_stmt *insert_message;
};

struct writer *writer_create(struct database *database);
void writer_add(void *context, const struct guest_event *event);
void writer_finish(struct writer *writer);
void writer_destroy(struct writer *writer);

/* free() destroys it. */
struct player *player_create(struct database *database);
