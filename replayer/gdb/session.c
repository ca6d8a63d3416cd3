#include "replayer/gdb/session.h"

#include "base/alloc.h"

#include "base/escape.h"

#include <stdlib.h>

void session_reply(struct session *session, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_append_vformat(&session->reply, format, arguments);
    va_end(arguments);
}

bool session_check(struct session *session, const struct cursor *fields)
{
    if (!fields_end(fields)) {
        session_reply(session, LINK_ERROR);
    }
    return fields_end(fields);
}

void session_print(struct session *session, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = alloc_vformat(format, arguments);
    va_end(arguments);
    link_print(&session->link, text);
    free(text);
}

void session_print_error(struct session *session, const struct error *error)
{
    char *message = escape_for_terminal(error->message);
    session_print(session, "recount: %s\n", message);
    free(message);
}
