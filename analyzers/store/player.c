/* Turns rows back into events, a block at a time. */
#include "analyzers/store/internal.h"
#include "base/alloc.h"

#include <string.h>

/* Handing rows to a function takes half the time of stepping through them. */
#define TAKE_FLOWS                                                                    \
    "SELECT 1 FROM flows WHERE take_flow(number, branches, steps, time, action, id, " \
    "is_connection, source, destination, ended, end_branches, end_steps, end_time, "  \
    "end_action, bytes) AND "

/* The start or the end of a flow, or else the place of a row of `events`. */
struct slot {
    bool is_flow;
    enum event_type type;
    uint64_t moment[MOMENT_COLUMNS];
    flow_id flow;
    object_id source;
    object_id destination;
    uint64_t bytes;
};

struct player {
    struct database *database;
    sqlite3_stmt *select_action;
    sqlite3_stmt *select_event;
    sqlite3_stmt *take_starting;
    sqlite3_stmt *take_ending;
    uint64_t event_count;
    uint64_t block_start; /* the number of the event in the first slot */
    struct slot slots[BLOCK_EVENTS];
    struct remembered_action actions[REMEMBERED_ACTIONS]; /* by id */
};

static void report_damage(struct player *player)
{
    database_fail(player->database,
                  error_new(ERROR_FAILED, "the store of flows changed while in use; ask again"));
}

static void read_numbers(sqlite3_value **values, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        numbers[i] = sqlite3_value_int64(values[i]);
    }
}

static void place(struct player *player, const uint64_t *columns, enum flow_column moment,
                  enum event_type type)
{
    uint64_t index = columns[moment + MOMENT_NUMBER] - player->block_start;
    if (index < BLOCK_EVENTS) {
        struct slot *slot = &player->slots[index];
        slot->is_flow = true;
        slot->type = type;
        memcpy(slot->moment, &columns[moment], sizeof(slot->moment));
        slot->flow = columns[FLOW_ID];
        slot->source = columns[FLOW_SOURCE];
        slot->destination = columns[FLOW_DESTINATION];
        slot->bytes = moment == FLOW_END ? columns[FLOW_BYTES] : 0;
    }
}

/* An SQL function of a row of `flows`. It returns NULL, so the statement goes on to the next. */
static void take_flow(sqlite3_context *context, int count, sqlite3_value **values)
{
    struct player *player = sqlite3_user_data(context);
    uint64_t columns[FLOW_COLUMNS];
    (void)count;
    read_numbers(values, columns, FLOW_COLUMNS);
    place(player, columns, FLOW_START,
          columns[FLOW_IS_CONNECTION] ? EVENT_CONNECT : EVENT_TRANSFER);
    if (columns[FLOW_END + MOMENT_NUMBER]) {
        bool has_moved = sqlite3_value_type(values[FLOW_BYTES]) != SQLITE_NULL;
        place(player, columns, FLOW_END, has_moved ? EVENT_COMPLETE : EVENT_CANCEL);
    }
}

/* The last event may be the end of a flow that began in its block, or in any before. */
static uint64_t count_events(struct database *database)
{
    sqlite3_stmt *row = database_prepare(
        database,
        "SELECT max(last) + 1 FROM (SELECT max(number) AS last FROM events"
        " UNION ALL SELECT max(ended) FROM flows WHERE " SQL_LEAVES_BLOCK
        " UNION ALL SELECT max(coalesce(ended, number)) FROM flows"
        " WHERE number > (SELECT max(number) FROM flows) - " SQL_NUMBER(BLOCK_EVENTS) ")");
    uint64_t count = database_step(database, row) ? sqlite3_column_int64(row, 0) : 0;
    sqlite3_finalize(row);
    return count;
}

struct player *player_create(struct database *database)
{
    struct player *player = alloc_zeroed(sizeof(*player));
    player->database = database;
    player->block_start = UINT64_MAX;
    /* Should this fail, so will the statements that call it. */
    sqlite3_create_function(database->connection, "take_flow", FLOW_COLUMNS,
                            SQLITE_UTF8 | SQLITE_DIRECTONLY, player, take_flow, NULL, NULL);
    database_execute(database, "BEGIN");
    player->select_action = database_prepare(database, "SELECT * FROM actions WHERE id = ?");
    player->select_event = database_prepare(database, "SELECT * FROM events WHERE number = ?");
    player->take_starting = database_prepare(database, TAKE_FLOWS "number BETWEEN ? AND ?");
    player->take_ending =
        database_prepare(database, TAKE_FLOWS "ended BETWEEN ? AND ? AND " SQL_LEAVES_BLOCK);
    player->event_count = count_events(database);
    return player;
}

static void load_block(struct player *player, uint64_t start)
{
    player->block_start = start;
    for (size_t i = 0; i < BLOCK_EVENTS; i++) {
        player->slots[i].is_flow = false;
    }
    sqlite3_stmt *const statements[] = {player->take_starting, player->take_ending};
    for (size_t i = 0; i < ARRAY_SIZE(statements); i++) {
        sqlite3_bind_int64(statements[i], 1, (int64_t)start);
        sqlite3_bind_int64(statements[i], 2, (int64_t)start + BLOCK_EVENTS - 1);
        database_step(player->database, statements[i]);
    }
}

/* The row stays until the statement is next used. */
static bool select_row(struct player *player, sqlite3_stmt *select, uint64_t key)
{
    sqlite3_reset(select);
    sqlite3_bind_int64(select, 1, (int64_t)key);
    bool exists = database_step(player->database, select);
    if (!exists) {
        report_damage(player);
    }
    return exists;
}

static void fill_occasion(struct player *player, const uint64_t moment[MOMENT_COLUMNS],
                          struct occasion *occasion)
{
    uint64_t id = moment[MOMENT_ACTION];
    struct remembered_action *known = &player->actions[id % REMEMBERED_ACTIONS];
    if (known->id != id && select_row(player, player->select_action, id)) {
        *known = (struct remembered_action){id, schema_read_action(player->select_action)};
    }
    occasion->position = (struct position){moment[MOMENT_BRANCHES], moment[MOMENT_STEPS]};
    occasion->time = moment[MOMENT_TIME];
    occasion->actor = known->action.actor;
    memcpy(occasion->via, known->action.via, sizeof(occasion->via));
}

static void play_row(struct player *player, sqlite3_stmt *row, struct event_sink sink)
{
    struct guest_event event;
    struct object_facts facts;
    uint64_t moment[MOMENT_COLUMNS];
    for (int i = 0; i < MOMENT_COLUMNS; i++) {
        moment[i] = sqlite3_column_int64(row, i);
    }
    if (!schema_read_event(row, &event, &facts)) {
        report_damage(player);
    }
    fill_occasion(player, moment, &event.occasion);
    if (!player->database->failure) {
        sink.handle(sink.context, &event);
    }
}

static void play_slot(struct player *player, const struct slot *slot, struct event_sink sink)
{
    struct guest_event event;
    event.type = slot->type;
    event.is_new = false;
    event.object = slot->destination;
    event.source = slot->source;
    event.flow = slot->flow;
    event.bytes = slot->bytes;
    event.facts = NULL;
    event.path = NULL;
    event.target = NULL;
    fill_occasion(player, slot->moment, &event.occasion);
    if (!player->database->failure) {
        sink.handle(sink.context, &event);
    }
}

/* Every number has its event, so a row that has gone missing is noticed. */
static void play_event(struct player *player, uint64_t number, struct event_sink sink)
{
    uint64_t index = number % BLOCK_EVENTS;
    if (player->block_start != number - index) {
        load_block(player, number - index);
    }
    if (player->slots[index].is_flow) {
        play_slot(player, &player->slots[index], sink);
    } else if (select_row(player, player->select_event, number)) {
        play_row(player, player->select_event, sink);
    }
}

static void copy_occasion(void *context, const struct guest_event *event)
{
    *(struct occasion *)context = event->occasion;
}

static struct occasion occasion_of(struct player *player, uint64_t number)
{
    struct occasion occasion = {0};
    play_event(player, number, (struct event_sink){copy_occasion, &occasion});
    return occasion;
}

static uint64_t count_passing(struct player *player, store_test_fn *test, const void *context)
{
    uint64_t low = 0;
    uint64_t high = player->event_count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        struct occasion occasion = occasion_of(player, middle);
        if (test(context, &occasion)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool is_at_or_before(const void *until, const struct occasion *occasion)
{
    return !position_before(*(const struct position *)until, occasion->position);
}

struct error *store_play(struct store *store, struct position until, struct event_sink sink)
{
    uint64_t count = count_passing(store->player, is_at_or_before, &until);
    for (uint64_t number = 0; number < count && !store->database.failure; number++) {
        play_event(store->player, number, sink);
    }
    return database_outcome(&store->database);
}

struct error *store_play_backwards(struct store *store, struct position until,
                                   struct event_sink sink)
{
    uint64_t count = count_passing(store->player, is_at_or_before, &until);
    while (count > 0 && !store->database.failure) {
        play_event(store->player, --count, sink);
    }
    return database_outcome(&store->database);
}

/* `sql` selects rows of `events` with numbers below its parameter. */
static struct error *play_selection(struct store *store, const char *sql, uint64_t count,
                                    struct event_sink sink)
{
    sqlite3_stmt *rows = database_prepare(&store->database, sql);
    sqlite3_bind_int64(rows, 1, (int64_t)count);
    while (database_step(&store->database, rows)) {
        play_row(store->player, rows, sink);
    }
    sqlite3_finalize(rows);
    return database_outcome(&store->database);
}

struct error *store_play_names(struct store *store, struct event_sink sink)
{
    return play_selection(
        store,
        "SELECT * FROM events WHERE number < ? AND type IN ('name', 'symlink', 'unlisted')"
        " ORDER BY number",
        store->player->event_count, sink);
}

struct error *store_play_objects(struct store *store, struct position until, struct event_sink sink)
{
    return play_selection(store, "SELECT * FROM events WHERE number < ? ORDER BY number",
                          count_passing(store->player, is_at_or_before, &until), sink);
}

struct error *store_find_last(struct store *store, store_test_fn *test, const void *context,
                              struct position *position)
{
    uint64_t count = count_passing(store->player, test, context);
    *position = count ? occasion_of(store->player, count - 1).position : (struct position){0};
    return database_outcome(&store->database);
}
