#include "analyzers/diffusion/filter.h"

#include "analyzers/diffusion/subject.h"
#include "base/alloc.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct pruning {
    bool *keeps_object;
    bool *keeps_finding;
    const struct finding **pending;
    size_t pending_count;
};

static bool actor_passes(const struct filter *filter, const struct actor *actor)
{
    bool has_pid = filter->pid_count == 0;
    for (size_t i = 0; i < filter->pid_count; i++) {
        has_pid |= filter->pids[i] == actor->pid;
    }
    bool has_command = filter->command_count == 0;
    for (size_t i = 0; i < filter->command_count; i++) {
        has_command |= actor_is_called(actor, filter->commands[i]);
    }
    return has_pid && has_command;
}

static bool process_passes(const struct filter *filter, const struct appearance *object)
{
    return object && object->facts.kind == OBJECT_PROCESS &&
           actor_passes(filter, &object->facts.process);
}

static bool path_matches(const char *path, const char *pattern)
{
    size_t length = strlen(pattern);
    while (length > 0 && pattern[length - 1] == '/') {
        length--;
    }
    char *trimmed = alloc_format("%.*s", (int)length, pattern);
    bool matches = (strncmp(path, trimmed, length) == 0 && strchr("/", path[length])) ||
                   fnmatch(trimmed, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
    free(trimmed);
    return matches;
}

static bool path_passes(const struct filter *filter, const char *path)
{
    bool passes = filter->path_count == 0;
    for (size_t i = 0; path && i < filter->path_count && !passes; i++) {
        passes = path_matches(path, filter->paths[i]);
    }
    return passes;
}

/* A file passes under its name of the time, and under the one that it ended with. */
static bool file_passes(const struct filter *filter, const struct holder *holder,
                        const struct appearance *then)
{
    return path_passes(filter, then ? then->path : NULL) ||
           (holder && path_passes(filter, holder->latest->path));
}

static bool time_passes(const struct period *period, const struct finding *finding)
{
    struct position position = finding->occasion.position;
    return !position_before(position, period->since) && !position_before(period->until, position);
}

static bool finding_passes(const struct filter *filter, const struct finding *finding)
{
    return time_passes(&filter->periods[finding->machine->index], finding) &&
           (actor_passes(filter, &finding->occasion.actor) ||
            process_passes(filter, finding->object_then) ||
            process_passes(filter, finding->from_then) ||
            process_passes(filter, finding->to_then)) &&
           (file_passes(filter, finding->object, finding->object_then) ||
            file_passes(filter, finding->from, finding->from_then) ||
            file_passes(filter, finding->to, finding->to_then) ||
            path_passes(filter, finding->old_name));
}

/* An object passes by a finding that passes and is about it, if its own path does too. */
static void choose(const struct filter *filter, struct answer *answer)
{
    for (size_t i = 0; i < answer->object_count; i++) {
        answer->objects[i]->is_shown = false;
    }
    for (size_t i = 0; i < answer->finding_count; i++) {
        struct finding *finding = answer->findings[i];
        bool passes = finding_passes(filter, finding);
        finding->is_shown = passes || finding->type == FINDING_GAP;
        if (passes && finding->object &&
            file_passes(filter, finding->object, finding->object_then)) {
            answer->objects[finding->object->index]->is_shown = true;
        }
        answer->is_filtered |= !finding->is_shown;
    }
    for (size_t i = 0; i < answer->object_count; i++) {
        answer->is_filtered |= !answer->objects[i]->is_shown;
    }
}

static void keep_finding(struct pruning *pruning, const struct finding *finding)
{
    if (finding && !pruning->keeps_finding[finding->index]) {
        pruning->keeps_finding[finding->index] = true;
        pruning->pending[pruning->pending_count++] = finding;
    }
}

static void keep_object(struct pruning *pruning, const struct holder *holder)
{
    if (holder && !pruning->keeps_object[holder->index]) {
        pruning->keeps_object[holder->index] = true;
        keep_finding(pruning, holder->removed);
        for (label_set rest = holder->labels; rest; rest &= rest - 1) {
            keep_finding(pruning, holder_reason(holder, first_label(rest)));
        }
    }
}

static void compact(const struct pruning *pruning, struct answer *answer)
{
    size_t count = 0;
    for (size_t i = 0; i < answer->finding_count; i++) {
        if (pruning->keeps_finding[i]) {
            answer->findings[i]->index = count;
            answer->findings[count++] = answer->findings[i];
        }
    }
    answer->finding_count = count;
    count = 0;
    for (size_t i = 0; i < answer->object_count; i++) {
        if (pruning->keeps_object[i]) {
            answer->objects[i]->index = count;
            answer->objects[count++] = answer->objects[i];
        }
    }
    answer->object_count = count;
}

void filter_apply(const struct filter *filter, struct answer *answer)
{
    choose(filter, answer);
    if (!answer->is_filtered) {
        return;
    }
    struct pruning pruning = {
        .keeps_object = alloc_zeroed(answer->object_count * sizeof(bool)),
        .keeps_finding = alloc_zeroed(answer->finding_count * sizeof(bool)),
        .pending = alloc_resize(NULL, answer->finding_count, sizeof(struct finding *)),
    };
    for (size_t i = 0; i < answer->finding_count; i++) {
        if (answer->findings[i]->is_shown) {
            keep_finding(&pruning, answer->findings[i]);
        }
    }
    while (pruning.pending_count > 0) {
        const struct finding *finding = pruning.pending[--pruning.pending_count];
        keep_object(&pruning, finding->object);
        keep_object(&pruning, finding->from);
        keep_object(&pruning, finding->to);
    }
    compact(&pruning, answer);
    free(pruning.keeps_object);
    free(pruning.keeps_finding);
    free(pruning.pending);
}
