#include "analyzers/store/schema.h"

#include "base/alloc.h"
#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

/* The comments are for whoever types .schema in the sqlite3 shell. */
static const char schema[] =
    "CREATE TABLE ending ( -- one row: how the replay ended\n"
    "  status INT, message TEXT, branches INT, steps INT, elapsed INT);\n"
    "CREATE TABLE actions ( -- who acted, and by which operation\n"
    "  id INTEGER PRIMARY KEY, pid INT, uid INT, comm TEXT, via TEXT);\n"
    "CREATE TABLE events ( -- all but flows; numbered together with their starts and ends\n"
    "  number INTEGER PRIMARY KEY, branches INT, steps INT, time INT, action INT,\n"
    "  type TEXT, is_new INT, object INT, source INT, path TEXT, target TEXT,\n"
    "  kind TEXT, direction TEXT, external INT, pid INT, uid INT, comm TEXT,\n"
    "  inode INT, major INT, minor INT, protocol TEXT, local TEXT, remote TEXT);\n"
    "CREATE TABLE flows ( -- bytes is NULL unless data moved, and 0 if the amount is unknown\n"
    "  number INTEGER PRIMARY KEY, branches INT, steps INT, time INT, action INT,\n"
    "  id INT, is_connection INT, source INT, destination INT,\n"
    "  ended INT, end_branches INT, end_steps INT, end_time INT, end_action INT, bytes INT);\n"
    "CREATE TABLE messages ( -- on the network: a direction of a TCP connection, or a datagram\n"
    "  is_stream INT, is_sent INT, length INT, digest INT, sequence INT,\n"
    "  reply_length INT, reply_digest INT, deadline INT, local TEXT, remote TEXT, segments BLOB);\n"
    "CREATE INDEX long_flows ON flows (ended) WHERE " SQL_LEAVES_BLOCK ";\n"
    "CREATE VIEW objects AS -- each as it was last described\n"
    "  SELECT object AS id, kind, direction, external, path, pid, uid, comm,\n"
    "    inode, major, minor, protocol, local, remote, max(number) AS described\n"
    "  FROM events WHERE kind NOTNULL GROUP BY object;\n";

enum event_column {
    COLUMN_TYPE = MOMENT_COLUMNS,
    COLUMN_IS_NEW,
    COLUMN_OBJECT,
    COLUMN_SOURCE,
    COLUMN_PATH,
    COLUMN_TARGET,
    COLUMN_KIND,
    COLUMN_DIRECTION,
    COLUMN_EXTERNAL,
    COLUMN_PROCESS,
    COLUMN_INODE = COLUMN_PROCESS + 3,
    COLUMN_MAJOR,
    COLUMN_MINOR,
    COLUMN_PROTOCOL,
    COLUMN_LOCAL,
    COLUMN_REMOTE,
};

enum action_column {
    ACTION_ID,
    ACTION_ACTOR,
    ACTION_VIA = ACTION_ACTOR + 3,
};

static const char *const type_names[] = {
    [EVENT_DESCRIBE] = "describe", [EVENT_RENAME] = "rename", [EVENT_UNLINK] = "unlink",
    [EVENT_DESTROY] = "destroy",   [EVENT_NAME] = "name",     [EVENT_SYMLINK] = "symlink",
    [EVENT_UNLISTED] = "unlisted", [EVENT_GAP] = "gap",
};

static const char *const kind_names[] = {
    [OBJECT_PROCESS] = "process", [OBJECT_FILE] = "file", [OBJECT_PIPE] = "pipe",
    [OBJECT_SOCKET] = "socket",   [OBJECT_IPC] = "ipc",   [OBJECT_TERMINAL] = "terminal",
};

static const char *const direction_names[] = {
    [DIRECTION_NONE] = "",
    [DIRECTION_IN] = "in",
    [DIRECTION_OUT] = "out",
};

void schema_create(struct database *database)
{
    database_execute(database, schema);
}

sqlite3_stmt *schema_prepare_insert(struct database *database, const char *table, size_t row_count)
{
    char *sql = alloc_format("SELECT * FROM %s", table);
    int column_count = sqlite3_column_count(database_prepare(database, sql));
    free(sql);

    /* OR FAIL spares SQLite the means to undo a statement. */
    struct buffer text = {0};
    buffer_append_format(&text, "INSERT OR FAIL INTO %s VALUES ", table);
    for (size_t row = 0; row < row_count; row++) {
        buffer_append_format(&text, "%s(?", row ? ", " : "");
        for (int column = 1; column < column_count; column++) {
            buffer_append_format(&text, ", ?");
        }
        buffer_append_format(&text, ")");
    }
    sql = buffer_take_string(&text);
    sqlite3_stmt *insert = database_prepare(database, sql);
    free(sql);
    return insert;
}

/* Parameters count from 1, and columns from 0. */
static void bind_number(sqlite3_stmt *insert, int column, uint64_t value)
{
    sqlite3_bind_int64(insert, column + 1, (int64_t)value);
}

/* Binds NULL for NULL. The text must last until the row is inserted. */
static void bind_text(sqlite3_stmt *insert, int column, const char *text)
{
    sqlite3_bind_text(insert, column + 1, text, -1, SQLITE_STATIC);
}

static const char *read_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column);
}

/* `array` is zeroed. */
static void read_array(sqlite3_stmt *row, int column, char *array, size_t size)
{
    const char *text = read_text(row, column);
    if (text) {
        memcpy(array, text, strnlen(text, size - 1));
    }
}

/* Returns -1 for a name that is not among `names`. */
static int read_choice(sqlite3_stmt *row, int column, const char *const *names, size_t count)
{
    const char *text = read_text(row, column);
    for (size_t i = 0; text && i < count; i++) {
        if (names[i] && strcmp(names[i], text) == 0) {
            return (int)i;
        }
    }
    return -1;
}

static void bind_actor(sqlite3_stmt *insert, int column, const struct actor *actor)
{
    bind_number(insert, column, actor->pid);
    bind_number(insert, column + 1, actor->uid);
    bind_text(insert, column + 2, actor->command);
}

static struct actor read_actor(sqlite3_stmt *row, int column)
{
    struct actor actor = {
        .pid = sqlite3_column_int64(row, column),
        .uid = sqlite3_column_int64(row, column + 1),
    };
    read_array(row, column + 2, actor.command, sizeof(actor.command));
    return actor;
}

static void bind_facts(sqlite3_stmt *insert, const struct object_facts *facts)
{
    bind_text(insert, COLUMN_KIND, kind_names[facts->kind]);
    bind_text(insert, COLUMN_DIRECTION, direction_names[facts->direction]);
    bind_number(insert, COLUMN_EXTERNAL, facts->is_external);
    bind_actor(insert, COLUMN_PROCESS, &facts->process);
    bind_number(insert, COLUMN_INODE, facts->inode);
    bind_number(insert, COLUMN_MAJOR, facts->device_major);
    bind_number(insert, COLUMN_MINOR, facts->device_minor);
    bind_text(insert, COLUMN_PROTOCOL, facts->protocol);
    bind_text(insert, COLUMN_LOCAL, facts->local);
    bind_text(insert, COLUMN_REMOTE, facts->remote);
}

static bool read_facts(sqlite3_stmt *row, struct object_facts *facts)
{
    int kind = read_choice(row, COLUMN_KIND, kind_names, ARRAY_SIZE(kind_names));
    int direction =
        read_choice(row, COLUMN_DIRECTION, direction_names, ARRAY_SIZE(direction_names));
    *facts = (struct object_facts){
        .kind = kind,
        .direction = direction,
        .is_external = sqlite3_column_int64(row, COLUMN_EXTERNAL),
        .process = read_actor(row, COLUMN_PROCESS),
        .inode = sqlite3_column_int64(row, COLUMN_INODE),
        .device_major = sqlite3_column_int64(row, COLUMN_MAJOR),
        .device_minor = sqlite3_column_int64(row, COLUMN_MINOR),
    };
    read_array(row, COLUMN_PROTOCOL, facts->protocol, sizeof(facts->protocol));
    read_array(row, COLUMN_LOCAL, facts->local, sizeof(facts->local));
    read_array(row, COLUMN_REMOTE, facts->remote, sizeof(facts->remote));
    return kind >= 0 && direction >= 0;
}

void schema_bind_event(sqlite3_stmt *insert, const struct guest_event *event)
{
    bind_text(insert, COLUMN_TYPE, type_names[event->type]);
    bind_number(insert, COLUMN_IS_NEW, event->is_new);
    bind_number(insert, COLUMN_OBJECT, event->object);
    bind_number(insert, COLUMN_SOURCE, event->source);
    bind_text(insert, COLUMN_PATH, event->path);
    bind_text(insert, COLUMN_TARGET, event->target);
    if (event->facts) {
        bind_facts(insert, event->facts);
    }
}

bool schema_read_event(sqlite3_stmt *row, struct guest_event *event, struct object_facts *facts)
{
    int type = read_choice(row, COLUMN_TYPE, type_names, ARRAY_SIZE(type_names));
    *event = (struct guest_event){
        .type = type,
        .is_new = sqlite3_column_int64(row, COLUMN_IS_NEW),
        .object = sqlite3_column_int64(row, COLUMN_OBJECT),
        .source = sqlite3_column_int64(row, COLUMN_SOURCE),
        .path = read_text(row, COLUMN_PATH),
        .target = read_text(row, COLUMN_TARGET),
        .facts = read_text(row, COLUMN_KIND) ? facts : NULL,
    };
    return type >= 0 && (!event->facts || read_facts(row, facts));
}

void schema_bind_action(sqlite3_stmt *insert, uint64_t id, const struct action *action)
{
    bind_number(insert, ACTION_ID, id);
    bind_actor(insert, ACTION_ACTOR, &action->actor);
    bind_text(insert, ACTION_VIA, action->via);
}

struct action schema_read_action(sqlite3_stmt *row)
{
    struct action action = {.actor = read_actor(row, ACTION_ACTOR)};
    read_array(row, ACTION_VIA, action.via, sizeof(action.via));
    return action;
}
