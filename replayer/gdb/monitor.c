/* The commands that follow `monitor` in gdb. */
#include "base/alloc.h"
#include "base/escape.h"
#include "replayer/gdb/session.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define BYTES_PER_LINE 16
#define DEFAULT_DUMP_SIZE 64
#define MAX_DUMP_SIZE (64 * KIB)

/* `argument` is the rest of the line, without blanks at either end. */
typedef struct error *monitor_fn(struct session *session, const char *argument);

static struct error *show_position(struct session *session, const char *argument)
{
    (void)argument;
    const struct debuggee *debuggee = session->debuggee;
    char *description = debuggee->options->describe_position(debuggee->replay);
    session_print(session, "position %s\n", description);
    free(description);
    return NULL;
}

/* No reply to a monitor command makes gdb drop what it has cached. recount.gdb does it. */
static void report_jump(struct session *session)
{
    error_free(show_position(session, ""));
    session_print(session, "Unless recount.gdb is loaded, now run: maint flush register-cache\n");
}

static struct bookmark *find_bookmark(const struct debuggee *debuggee, const char *name)
{
    for (size_t i = 0; i < debuggee->bookmark_count; i++) {
        if (strcmp(debuggee->bookmarks[i].name, name) == 0) {
            return &debuggee->bookmarks[i];
        }
    }
    return NULL;
}

static struct error *go_to(struct session *session, const char *argument)
{
    struct debuggee *debuggee = session->debuggee;
    const struct bookmark *bookmark = find_bookmark(debuggee, argument);
    struct replay_target target = {.kind = TARGET_POSITION};
    struct error *error = NULL;
    if (bookmark) {
        target.position = bookmark->position;
    } else {
        error = debuggee->options->parse_position(argument, &target);
    }
    if (error) {
        return error;
    }
    struct position origin = replay_position(debuggee->replay);
    error = control_go_to(debuggee->control, target);
    if (!error || !position_equal(origin, replay_position(debuggee->replay))) {
        report_jump(session);
    }
    return error;
}

static struct error *add_bookmark(struct session *session, const char *name)
{
    struct debuggee *debuggee = session->debuggee;
    struct replay_target target;
    struct error *not_a_position = debuggee->options->parse_position(name, &target);
    if (!not_a_position) {
        return error_new(ERROR_USAGE, "'%s' is a position, so it cannot name a bookmark", name);
    }
    error_free(not_a_position);
    struct bookmark *bookmark = find_bookmark(debuggee, name);
    if (!bookmark) {
        debuggee->bookmarks = alloc_grow(debuggee->bookmarks, &debuggee->bookmark_capacity,
                                         debuggee->bookmark_count + 1, sizeof(*bookmark));
        bookmark = &debuggee->bookmarks[debuggee->bookmark_count++];
        *bookmark = (struct bookmark){.name = alloc_string(name)};
    }
    free(bookmark->description);
    bookmark->description = debuggee->options->describe_position(debuggee->replay);
    bookmark->position = replay_position(debuggee->replay);
    session_print(session, "%s: position %s\n", name, bookmark->description);
    return NULL;
}

static void free_bookmark(struct bookmark *bookmark)
{
    free(bookmark->name);
    free(bookmark->description);
}

static struct error *delete_bookmark(struct session *session, const char *name)
{
    struct debuggee *debuggee = session->debuggee;
    struct bookmark *bookmark = find_bookmark(debuggee, name);
    if (!bookmark) {
        return error_new(ERROR_USAGE, "there is no bookmark '%s'", name);
    }
    free_bookmark(bookmark);
    const struct bookmark *last = &debuggee->bookmarks[--debuggee->bookmark_count];
    memmove(bookmark, bookmark + 1, (last - bookmark) * sizeof(*bookmark));
    return NULL;
}

static struct error *list_bookmarks(struct session *session, const char *argument)
{
    (void)argument;
    const struct debuggee *debuggee = session->debuggee;
    for (size_t i = 0; i < debuggee->bookmark_count; i++) {
        const struct bookmark *bookmark = &debuggee->bookmarks[i];
        session_print(session, "%s: position %s\n", bookmark->name, bookmark->description);
    }
    if (!debuggee->bookmark_count) {
        session_print(session, "There are no bookmarks.\n");
    }
    return NULL;
}

void monitor_free_bookmarks(struct debuggee *debuggee)
{
    for (size_t i = 0; i < debuggee->bookmark_count; i++) {
        free_bookmark(&debuggee->bookmarks[i]);
    }
    free(debuggee->bookmarks);
}

static void put_process(void *table, const struct os_process *process)
{
    char *name = escape_for_terminal(process->name);
    buffer_append_format(table, "%c %7u %7u %7u  %s%s%s\n", process->is_current ? '*' : ' ',
                         process->pid, process->parent_pid, process->uid,
                         process->is_kernel_thread ? "[" : "", name,
                         process->is_kernel_thread ? "]" : "");
    free(name);
}

static struct error *list_processes(struct session *session, const char *argument)
{
    (void)argument;
    const struct guest_os *os = session->debuggee->os;
    if (!os->list_processes) {
        return error_new(ERROR_FAILED, "the guest's processes are not known");
    }
    struct buffer table = {0};
    struct error *error = os->list_processes(os->context, put_process, &table);
    char *rows = buffer_take_string(&table);
    if (!error) {
        session_print(session, "  %7s %7s %7s  NAME\n%s", "PID", "PPID", "UID", rows);
    }
    free(rows);
    return error;
}

/* A number as C writes it, and the blanks after it. */
static bool take_number(const char **text, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(*text, &end, 0);
    bool is_number = isdigit((unsigned char)**text) && !errno && (!*end || strchr(BLANKS, *end));
    *text = end + strspn(end, BLANKS);
    return is_number;
}

static void report_followed(struct session *session)
{
    const struct guest_os *os = session->debuggee->os;
    uint32_t pid = control_followed_pid(session->debuggee->control);
    if (!pid) {
        session_print(session, "Following the whole machine.\n");
        return;
    }
    char *path = os->executable_path ? os->executable_path(os->context) : NULL;
    char *safe = escape_for_terminal(path ? path : "an unknown program");
    session_print(session, "Following process %u, which runs %s.\n", pid, safe);
    free(safe);
    free(path);
}

static struct error *follow(struct session *session, const char *argument)
{
    if (!*argument) {
        report_followed(session);
        return NULL;
    }
    const char *rest = argument;
    uint64_t pid;
    bool is_pid = take_number(&rest, &pid) && !*rest && pid && pid <= UINT32_MAX;
    bool is_name = !is_pid && strcmp(argument, "machine") != 0;
    struct error *error =
        control_follow(session->debuggee->control, is_pid ? pid : 0, is_name ? argument : NULL);
    if (!error) {
        report_followed(session);
        report_jump(session);
        session_print(session, "For its symbols: 'disconnect', 'file', and connect again.\n");
    }
    return error;
}

static void print_dump_line(struct session *session, gpa_t address, const uint8_t *bytes,
                            size_t size)
{
    struct buffer hex = {0};
    char text[BYTES_PER_LINE + 1] = {0};
    for (size_t i = 0; i < size; i++) {
        buffer_append_format(&hex, " %02x", bytes[i]);
        text[i] = (char)(bytes[i] >= ' ' && bytes[i] <= '~' ? bytes[i] : '.');
    }
    char *digits = buffer_take_string(&hex);
    session_print(session, "%012" PRIx64 ":%-*s  %s\n", address, 3 * BYTES_PER_LINE, digits, text);
    free(digits);
}

static struct error *dump_physical(struct session *session, const char *argument)
{
    gpa_t address;
    uint64_t size = DEFAULT_DUMP_SIZE;
    if (!take_number(&argument, &address) || (*argument && !take_number(&argument, &size)) ||
        *argument || size > MAX_DUMP_SIZE) {
        return error_new(ERROR_USAGE,
                         "give an address such as 0x1000, and at most %" PRIu64 " bytes",
                         MAX_DUMP_SIZE);
    }
    for (uint64_t done = 0; done < size; done += BYTES_PER_LINE) {
        uint8_t bytes[BYTES_PER_LINE];
        size_t part = min_u64(size - done, BYTES_PER_LINE);
        if (!replay_read_physical(session->debuggee->replay, address + done, bytes, part)) {
            return error_new(ERROR_FAILED, "the %zu bytes at 0x%" PRIx64 " are not all RAM", part,
                             address + done);
        }
        print_dump_line(session, address + done, bytes, part);
    }
    return NULL;
}

static struct error *translate(struct session *session, const char *argument)
{
    const struct replay *replay = session->debuggee->replay;
    struct guest_registers registers;
    replay_get_registers(replay, &registers);
    gva_t address;
    gpa_t physical;
    if (!take_number(&argument, &address) ||
        (*argument && !take_number(&argument, &registers.cr3)) || *argument) {
        return error_new(ERROR_USAGE, "give an address such as 0x401000, and perhaps a CR3");
    }
    if (!replay_translate(replay, registers.cr3, address, &physical)) {
        return error_new(ERROR_FAILED, "0x%" PRIx64 " is not mapped", address);
    }
    session_print(session, "0x%" PRIx64 "\n", physical);
    return NULL;
}

static monitor_fn show_help;

static const struct monitor_command {
    const char *name;
    const char *arguments; /* those in brackets may be left out */
    monitor_fn *run;
    const char *help;
} commands[] = {
    {"position", "", show_position, "show the position and the time"},
    {"time", "", show_position, "the same"},
    {"goto", "POS|BOOKMARK", go_to, "go to 1234, 1234+5, 12.5s, an ISO 8601 time, or end"},
    {"bookmark", "NAME", add_bookmark, "give this position a name"},
    {"bookmarks", "", list_bookmarks, "list the bookmarks"},
    {"delete-bookmark", "NAME", delete_bookmark, "forget one"},
    {"processes", "", list_processes, "list the guest's processes; * marks the running one"},
    {"follow", "[PID|NAME|machine]", follow, "show only that process, or the whole machine"},
    {"physical", "ADDRESS [SIZE]", dump_physical, "dump physical memory"},
    {"translate", "ADDRESS [CR3]", translate, "show a virtual address's physical address"},
    {"help", "", show_help, "show this list"},
};

static struct error *show_help(struct session *session, const char *argument)
{
    (void)argument;
    for (const struct monitor_command *it = commands; it < commands + ARRAY_SIZE(commands); it++) {
        char *usage = alloc_format("%s %s", it->name, it->arguments);
        session_print(session, "%-26s %s\n", usage, it->help);
        free(usage);
    }
    return NULL;
}

static struct error *run_command(struct session *session, const char *name, const char *argument)
{
    for (const struct monitor_command *it = commands; it < commands + ARRAY_SIZE(commands); it++) {
        if (strcmp(name, it->name) != 0) {
            continue;
        }
        bool fits = *argument ? *it->arguments : !isupper(*it->arguments);
        return fits ? it->run(session, argument)
                    : error_new(ERROR_USAGE, "usage: monitor %s %s", it->name, it->arguments);
    }
    return error_new(ERROR_USAGE, "there is no command '%s'; try 'monitor help'", name);
}

static struct error *run_line(struct session *session, char *line)
{
    for (size_t size = strlen(line); size && strchr(BLANKS, line[size - 1]); size--) {
        line[size - 1] = '\0';
    }
    char *name = line + strspn(line, BLANKS);
    char *name_end = name + strcspn(name, BLANKS);
    const char *argument = name_end + strspn(name_end, BLANKS);
    *name_end = '\0';
    return run_command(session, *name ? name : "help", argument);
}

void handle_monitor(struct session *session, struct cursor *fields)
{
    char *line = fields_text(fields);
    if (session_check(session, fields)) {
        session->link.is_interrupted = false;
        struct error *error = run_line(session, line);
        session->link.is_interrupted = false;
        if (error) {
            session_print_error(session, error);
        }
        /* An error reply makes gdb's command fail, which is what ends a script. */
        session_reply(session, error ? LINK_ERROR : "OK");
        error_free(error);
    }
    free(line);
}
