#include "base/alloc.h"
#include "base/escape.h"
#include "cli/position.h"
#include "cli/trace_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void print_guest_text(const char *text)
{
    char *escaped = escape_for_terminal(text);
    fputs(escaped, stdout);
    free(escaped);
}

static void print_process(const struct actor *process)
{
    printf("process %" PRIu32 " (", process->pid);
    print_guest_text(process->command);
    putchar(')');
}

/* The arrow points the way that the data goes. */
static void print_socket(const struct holder *socket)
{
    const struct object_facts *facts = &socket->facts;
    printf("%s socket ", facts->protocol);
    if (!*facts->local && !*facts->remote) {
        printf("#%" PRIu64 " (%s)", socket->id,
               facts->direction == DIRECTION_OUT ? "sent" : "received");
        return;
    }
    print_guest_text(*facts->local ? facts->local : "*");
    fputs(facts->direction == DIRECTION_OUT ? " -> " : " <- ", stdout);
    print_guest_text(*facts->remote ? facts->remote : "*");
}

static void print_object(const struct holder *holder, const char *path)
{
    const struct object_facts *facts = &holder->facts;
    if (facts->kind == OBJECT_PROCESS) {
        print_process(&facts->process);
        return;
    }
    if (facts->kind == OBJECT_SOCKET) {
        print_socket(holder);
        return;
    }
    fputs(facts->kind == OBJECT_IPC ? "shared memory" : object_kind_name(facts->kind), stdout);
    if (path) {
        putchar(' ');
        print_guest_text(path);
    }
    if (facts->kind == OBJECT_TERMINAL) {
        fputs(facts->direction == DIRECTION_IN ? " (input)" : " (output)", stdout);
    } else if (facts->kind == OBJECT_IPC) {
        printf(" #%" PRIu64, holder->id);
    } else {
        printf(" (inode %" PRIu64 ")", facts->inode);
    }
}

static void print_moment(const struct occasion *occasion)
{
    printf("%s  %-14s ", time_text(occasion->time).text, position_text(occasion->position).text);
}

static void print_origin(const struct holder *from, const char *via)
{
    if (from) {
        printf(", by %s from ", via);
        print_object(from, from->path);
    } else {
        fputs(", the secret", stdout);
    }
}

static void print_cause(const struct finding *finding)
{
    const struct actor *actor = &finding->occasion.actor;
    const struct holder *object = finding->object;
    printf(", by %s", finding->occasion.via);
    bool is_own_doing =
        object && object->facts.kind == OBJECT_PROCESS && object->facts.process.pid == actor->pid;
    if (actor->pid != 0 && !is_own_doing) {
        fputs(" in ", stdout);
        print_process(actor);
    }
}

static void print_finding(const struct finding *finding)
{
    print_moment(&finding->occasion);
    printf("%-7s", finding_name(finding->type));
    if (finding->type == FINDING_GAP) {
        fputs(finding->object ? "data may have left " : "any data may have moved", stdout);
    }
    if (finding->object) {
        print_object(finding->object, finding->object->path);
    }
    if (finding->old_name) {
        fputs(", was ", stdout);
        print_guest_text(finding->old_name);
    }
    if (finding->type == FINDING_ADD || finding->type == FINDING_FLOW) {
        print_origin(finding->from, finding->occasion.via);
    } else {
        print_cause(finding);
    }
    puts(finding->object && finding->object->is_unfinished ? " [unfinished]" : "");
}

static void print_holder(const struct holder *holder)
{
    print_moment(&holder->since);
    print_object(holder, holder->path);
    print_origin(holder->from, holder->since.via);
    fputs(holder->is_unfinished ? " [unfinished]" : "", stdout);
    if (holder->is_destroyed) {
        fputs(" [gone]", stdout);
    } else if (holder->is_unlinked) {
        fputs(" [deleted, still in use]", stdout);
    }
    putchar('\n');
}

static void print_chain(const struct holder *last)
{
    size_t length = 0;
    for (const struct holder *link = last; link; link = link->from) {
        length++;
    }
    const struct holder **chain = alloc_resize(NULL, length, sizeof(struct holder *));
    size_t index = length;
    for (const struct holder *link = last; link; link = link->from) {
        chain[--index] = link;
    }
    for (; index < length; index++) {
        printf("  %-14s %-16s ", position_text(chain[index]->since.position).text,
               chain[index]->since.via);
        print_object(chain[index], chain[index]->first_path);
        putchar('\n');
    }
    free(chain);
}

static void print_departure(const struct holder *outlet)
{
    fputs("\nLeft the machine ", stdout);
    fputs(*outlet->facts.remote ? "for " : "through ", stdout);
    print_guest_text(*outlet->facts.remote ? outlet->facts.remote : outlet->path);
    printf(" at %s, in %" PRIu64 " bytes%s:\n", time_text(outlet->since.time).text, outlet->bytes,
           outlet->is_unfinished ? " and an unfinished write" : "");
    print_chain(outlet);
}

static void print_summary(const struct holder *const *history, size_t count, size_t gap_count)
{
    size_t remaining = 0;
    size_t departures = 0;
    for (size_t i = 0; i < count; i++) {
        remaining += !history[i]->is_destroyed;
        departures += history[i]->facts.leaves_machine;
    }
    printf("\nObjects that held classified data: %zu. Still there: %zu. Gaps: %zu.\n", count,
           remaining, gap_count);
    if (departures == 0) {
        puts("None of it was seen to leave the machine.");
    }
    for (size_t i = 0; i < count; i++) {
        if (history[i]->facts.leaves_machine) {
            print_departure(history[i]);
        }
    }
}

const struct trace_report trace_text_report = {print_finding, print_holder, print_summary};
