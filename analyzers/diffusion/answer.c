#include "analyzers/diffusion/answer.h"

#include "base/alloc.h"

#include <stdlib.h>

bool holder_leads_outside(const struct answer *answer, const struct holder *holder)
{
    const struct object_facts *facts = &holder->latest->facts;
    bool is_forwards = answer->direction == QUESTION_FORWARDS;
    return facts->is_external && facts->direction == (is_forwards ? DIRECTION_OUT : DIRECTION_IN);
}

size_t answer_count_doubts(const struct answer *answer)
{
    size_t count = 0;
    for (size_t i = 0; i < answer->object_count; i++) {
        const struct holder *holder = answer->objects[i];
        count += holder->transit.doubt && holder_leads_outside(answer, holder);
    }
    return count;
}

const struct finding *holder_reason(const struct holder *holder, size_t label)
{
    return holder->labels & label_bit(label) ? holder->reasons[label] : NULL;
}

const struct finding *finding_reason(const struct finding *finding, size_t label)
{
    if (!finding->object) {
        return NULL;
    }
    if (finding->type != FINDING_ADD && finding->type != FINDING_FLOW) {
        return holder_reason(finding->object, label);
    }
    const struct holder *giver = finding->object == finding->to ? finding->from : finding->to;
    return giver ? holder_reason(giver, label) : NULL;
}

struct chain answer_chain(const struct answer *answer, const struct finding *finding, size_t label)
{
    struct chain chain = {0};
    for (const struct finding *step = finding; step; step = finding_reason(step, label)) {
        chain.length++;
    }
    chain.steps = alloc_resize(NULL, chain.length, sizeof(struct finding *));
    for (size_t i = 0; i < chain.length; i++, finding = finding_reason(finding, label)) {
        chain.steps[answer->direction == QUESTION_FORWARDS ? chain.length - 1 - i : i] = finding;
    }
    return chain;
}

const char *finding_name(enum finding_type type)
{
    static const char *const names[] = {
        [FINDING_ADD] = "add",       [FINDING_FLOW] = "flow", [FINDING_RENAME] = "rename",
        [FINDING_REMOVE] = "remove", [FINDING_GAP] = "gap",   [FINDING_DECLASSIFY] = "declassify",
    };
    return names[type];
}

const char *object_kind_name(enum object_kind kind)
{
    static const char *const names[] = {
        [OBJECT_PROCESS] = "process", [OBJECT_FILE] = "file", [OBJECT_PIPE] = "pipe",
        [OBJECT_SOCKET] = "socket",   [OBJECT_IPC] = "ipc",   [OBJECT_TERMINAL] = "terminal",
    };
    return names[kind];
}

void answer_destroy(struct answer *answer)
{
    if (answer) {
        free(answer->objects);
        free(answer->findings);
        arena_free(&answer->arena);
        free(answer);
    }
}
