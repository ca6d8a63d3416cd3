/* What gdb reads to learn what it is debugging: qXfer's objects, and the kernel's offset. */
#include "base/escape.h"
#include "replayer/gdb/registers.h"
#include "replayer/gdb/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The guest's text as an attribute's value. gdb prints it raw, so it is made safe for that too. */
static void put_xml_text(struct buffer *xml, const char *text)
{
    char *safe = escape_for_terminal(text);
    for (const char *next = safe; *next; next++) {
        if (strchr("<>&'\"", *next)) {
            buffer_append_format(xml, "&#%d;", *next);
        } else {
            buffer_append(xml, next, 1);
        }
    }
    free(safe);
}

static bool shows_32bit_program(const struct debuggee *debuggee)
{
    const struct guest_os *os = debuggee->os;
    return control_followed_pid(debuggee->control) && os->is_32bit && os->is_32bit(os->context);
}

static bool make_description(const struct debuggee *debuggee, struct buffer *object)
{
    registers_describe(object, shows_32bit_program(debuggee));
    return true;
}

static void put_thread(void *xml, const struct os_thread *thread)
{
    buffer_append_format(xml, "<thread id='%x' name='", thread->tid);
    put_xml_text(xml, thread->name);
    fields_put_text(xml, "'/>");
}

static bool make_threads(const struct debuggee *debuggee, struct buffer *object)
{
    uint32_t pid = control_followed_pid(debuggee->control);
    fields_put_text(object, "<threads>");
    size_t empty_size = object->size;
    if (pid) {
        debuggee->os->list_threads(debuggee->os->context, put_thread, object);
    }
    /* With no thread at all, gdb would think that there is nothing left to debug. */
    if (object->size == empty_size) {
        put_thread(object, &(struct os_thread){pid ? pid : CPU_THREAD, pid ? "gone" : "CPU"});
    }
    fields_put_text(object, "</threads>");
    return true;
}

static bool find_kernel_text(const struct debuggee *debuggee, gva_t *text)
{
    struct os_kernel kernel = {0};
    struct error *error = control_describe_kernel(debuggee->control, &kernel);
    bool is_found = !error;
    *text = kernel.text;
    buffer_free(&kernel.symbols);
    error_free(error);
    return is_found;
}

static bool make_executable_path(const struct debuggee *debuggee, struct buffer *object)
{
    const struct guest_os *os = debuggee->os;
    if (!control_followed_pid(debuggee->control)) {
        gva_t text;
        fields_put_text(object, find_kernel_text(debuggee, &text) ? KERNEL_SYMBOLS_PATH : "");
        return object->size;
    }
    char *path = os->executable_path ? os->executable_path(os->context) : NULL;
    fields_put_text(object, path ? path : "");
    free(path);
    return object->size;
}

static bool make_auxv(const struct debuggee *debuggee, struct buffer *object)
{
    const struct guest_os *os = debuggee->os;
    return !control_followed_pid(debuggee->control) ||
           (os->read_auxv && os->read_auxv(os->context, object));
}

static void put_library(void *xml, const struct os_library *library)
{
    fields_put_text(xml, "<library lmid='0x0' name='");
    put_xml_text(xml, library->path);
    buffer_append_format(xml, "' lm='0x%" PRIx64 "' l_addr='0x%" PRIx64 "' l_ld='0x%" PRIx64 "'/>",
                         library->link_map, library->bias, library->dynamic);
}

static bool make_libraries(const struct debuggee *debuggee, struct buffer *object)
{
    const struct guest_os *os = debuggee->os;
    fields_put_text(object, "<library-list-svr4 version='1.0'>");
    if (control_followed_pid(debuggee->control) && os->list_libraries) {
        os->list_libraries(os->context, put_library, object);
    }
    fields_put_text(object, "</library-list-svr4>");
    return true;
}

/* The object is made once, when gdb asks for its first piece. */
static void reply_piece(struct session *session, struct cursor *fields, object_fn *make)
{
    struct buffer *object = &session->object;
    uint64_t offset = fields_number(fields);
    fields_expect(fields, ",");
    uint64_t size = min_u64(fields_number(fields), LINK_PACKET_SIZE / 2 - 1);
    if (!session_check(session, fields)) {
        return;
    }
    if (offset == 0 || session->make_object != make) {
        object->size = 0;
        session->make_object = make(session->debuggee, object) ? make : NULL;
    }
    if (!session->make_object || offset > object->size) {
        session_reply(session, LINK_ERROR);
        return;
    }
    size = min_u64(size, object->size - offset);
    session_reply(session, offset + size < object->size ? "m" : "l");
    if (size) {
        fields_put_binary(&session->reply, object->data + offset, size);
    }
}

void handle_read_description(struct session *session, struct cursor *fields)
{
    fields_expect(fields, "target.xml:");
    session->is_32bit = shows_32bit_program(session->debuggee);
    reply_piece(session, fields, make_description);
}

void handle_read_object(struct session *session, struct cursor *fields)
{
    static const struct {
        const char *request;
        object_fn *make;
    } objects[] = {
        {"threads:read:", make_threads},
        {"exec-file:read:", make_executable_path},
        {"auxv:read:", make_auxv},
        {"libraries-svr4:read:", make_libraries},
    };
    for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
        if (fields_skip(fields, objects[i].request)) {
            fields_skip_past(fields, ':');
            reply_piece(session, fields, objects[i].make);
            return;
        }
    }
}

/* gdb moves whichever symbol file it has, ours or the user's, so that it starts at this address. */
void handle_offsets(struct session *session, struct cursor *fields)
{
    const struct debuggee *debuggee = session->debuggee;
    gva_t text;
    if (session_check(session, fields) && !control_followed_pid(debuggee->control) &&
        find_kernel_text(debuggee, &text)) {
        session_reply(session, "TextSeg=%" PRIx64, text);
    }
}
