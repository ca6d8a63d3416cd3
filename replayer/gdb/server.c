#include "replayer/gdb/server.h"

#include "base/alloc.h"
#include "replayer/gdb/session.h"

#include <stdlib.h>

struct gdb_server {
    struct gdb_options options;
    struct transport transport;
    struct session *session; /* NULL between connections */
};

struct error *gdb_server_create(const struct gdb_options *options, struct gdb_server **server)
{
    struct gdb_server *created = alloc_zeroed(sizeof(*created));
    created->options = *options;
    struct error *error = transport_open(&created->transport, options->address);
    if (error) {
        gdb_server_destroy(created);
        return error;
    }
    *server = created;
    return NULL;
}

void gdb_server_destroy(struct gdb_server *server)
{
    if (server) {
        transport_close(&server->transport);
        free(server);
    }
}

const char *gdb_server_address(const struct gdb_server *server)
{
    return server->transport.address;
}

bool gdb_server_is_interrupted(void *server)
{
    struct session *session = ((struct gdb_server *)server)->session;
    if (!session) {
        return false;
    }
    struct link *link = &session->link;
    link_attend(link);
    return control_is_interrupted(session->debuggee->control,
                                  link->is_interrupted || link->is_closed);
}

static void write_console(void *context, const uint8_t *bytes, size_t size)
{
    const struct gdb_server *server = context;
    if (server->session && !transport_is_pipe(&server->transport) &&
        control_is_playing(server->session->debuggee->control)) {
        server->options.write_console(bytes, size);
    }
}

static void converse(struct session *session)
{
    struct buffer packet = {0};
    while (session->state == SESSION_OPEN && link_receive(&session->link, &packet)) {
        session->reply.size = 0;
        session->omits_reply = false;
        commands_dispatch(session, cursor_over(packet.data, packet.size));
        if (!session->omits_reply) {
            link_send(&session->link, session->reply.data, session->reply.size);
        }
    }
    buffer_free(&packet);
}

/* Returns whether to wait for another gdb. */
static bool serve_connection(struct gdb_server *server, struct debuggee *debuggee)
{
    struct session *session = server->session = alloc_zeroed(sizeof(*session));
    session->debuggee = debuggee;
    session->link.transport = &server->transport;
    converse(session);
    bool goes_on = session->state != SESSION_KILLED && !transport_is_pipe(&server->transport);

    server->session = NULL;
    points_clear(control_points(debuggee->control));
    files_close_all(session);
    link_free(&session->link);
    buffer_free(&session->reply);
    buffer_free(&session->object);
    free(session);
    transport_hang_up(&server->transport);
    return goes_on;
}

struct error *gdb_server_run(struct gdb_server *server, struct replay *replay,
                             const struct guest_os *os)
{
    struct debuggee debuggee = {&server->options, replay, os,
                                .control = control_create(replay, os)};
    replay_set_console(replay, write_console, server);
    struct error *error = transport_accept(&server->transport);
    while (!error && serve_connection(server, &debuggee)) {
        server->options.note("gdb has left; the replay waits where it is for the next");
        error = transport_accept(&server->transport);
    }
    replay_set_console(replay, NULL, NULL);
    control_destroy(debuggee.control);
    monitor_free_bookmarks(&debuggee);
    return error_first(debuggee.start_failure, error);
}
