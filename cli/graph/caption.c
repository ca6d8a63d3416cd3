#include "cli/graph/caption.h"

#include "base/alloc.h"
#include "base/escape.h"

#include <inttypes.h>
#include <stdlib.h>

struct caption caption_from_raw(char *title, char *detail)
{
    struct caption caption = {escape_for_terminal(title), escape_for_terminal(detail)};
    free(title);
    free(detail);
    return caption;
}

static char *socket_title(const struct object_facts *facts)
{
    bool is_sending = facts->direction == DIRECTION_OUT;
    if (*facts->remote) {
        return alloc_format("%s %s", is_sending ? "to" : "from", facts->remote);
    }
    return alloc_format("%s socket", facts->protocol);
}

static char *title_of(const struct appearance *appearance)
{
    const struct object_facts *facts = &appearance->facts;
    if (facts->kind == OBJECT_PROCESS) {
        return alloc_string(facts->process.command);
    }
    if (facts->kind == OBJECT_SOCKET) {
        return socket_title(facts);
    }
    return alloc_string(appearance->path ? appearance->path : object_kind_name(facts->kind));
}

static char *detail_of(const struct object_facts *facts)
{
    bool is_output = facts->direction == DIRECTION_OUT;
    switch (facts->kind) {
    case OBJECT_PROCESS:
        return alloc_format("PID %" PRIu32 ", UID %" PRIu32, facts->process.pid,
                            facts->process.uid);
    case OBJECT_FILE:
        return alloc_format("inode %" PRIu64 " on %" PRIu32 ":%" PRIu32, facts->inode,
                            facts->device_major, facts->device_minor);
    case OBJECT_PIPE:
        return alloc_format("inode %" PRIu64, facts->inode);
    case OBJECT_SOCKET:
        return alloc_format("%s, %s%s%s", facts->protocol, is_output ? "sent" : "received",
                            *facts->local ? " at " : "", facts->local);
    case OBJECT_TERMINAL:
        return alloc_string(is_output ? "output" : "input");
    default:
        return alloc_string(*facts->protocol ? facts->protocol : "shared memory");
    }
}

struct caption caption_of(const struct appearance *appearance)
{
    return caption_from_raw(title_of(appearance), detail_of(&appearance->facts));
}

void caption_free(struct caption *caption)
{
    free(caption->title);
    free(caption->detail);
}

const struct holder *graph_parent(const struct holder *holder)
{
    const struct finding *added = holder->added;
    return added->from == holder ? added->to : added->from;
}

bool graph_is_root(const struct holder *holder)
{
    return !graph_parent(holder);
}

const char *caption_operation(const struct finding *finding)
{
    static const char *const joins[] = {
        [EVIDENCE_SEQUENCE] = "network (same sequence)",
        [EVIDENCE_ADDRESSES] = "network (same addresses)",
        [EVIDENCE_EXCHANGE] = "network (same exchange)",
        [EVIDENCE_PAYLOAD] = "network (same payload)",
    };
    return finding->evidence ? joins[finding->evidence] : finding->occasion.via;
}
