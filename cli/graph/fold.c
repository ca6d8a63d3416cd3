#include "cli/graph/fold.h"

#include "analyzers/map.h"
#include "base/alloc.h"
#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

#define MAX_UNFOLDED_OBJECTS 30
#define MAX_BOXES 60
#define MIN_FOLD_SIZE 3

/* What objects must share, beyond their machine, their kind and their role. */
struct likeness {
    bool parent; /* their parents are alike */
    bool labels;
    bool directory;
    bool command_or_peer;
};

static const struct likeness likenesses[] = {
    {.parent = true, .labels = true, .directory = true, .command_or_peer = true},
    {.parent = true, .labels = true, .command_or_peer = true},
    {.labels = true, .directory = true, .command_or_peer = true},
    {.labels = true, .command_or_peer = true},
    {.command_or_peer = true},
    {0},
};

struct group {
    size_t number;
    size_t size;
    const struct holder *example;
    /* The start that the members' names have in common. */
    size_t common_length;
    bool has_one_name;
    struct fold *fold;
};

struct grouping {
    const struct answer *answer;
    struct map groups;
    struct group **group_of;
    size_t box_count;
};

static const char *name_of(const struct holder *holder)
{
    const struct appearance *latest = holder->latest;
    if (latest->facts.kind == OBJECT_PROCESS) {
        return latest->facts.process.command;
    }
    if (latest->facts.kind == OBJECT_SOCKET) {
        return latest->facts.remote;
    }
    return latest->path ? latest->path : "";
}

/* How much of `name`, up to `limit`, ends with the separator; 0 if it has none. */
static size_t length_through_last(const char *name, size_t limit, char separator)
{
    const char *last = memrchr(name, separator, limit);
    return last ? (size_t)(last - name) + 1 : 0;
}

/* The start of the name that must be the same: a command, a peer's host, or a directory. */
static size_t significant_length(const struct holder *holder, struct likeness likeness)
{
    const char *name = name_of(holder);
    switch (holder->latest->facts.kind) {
    case OBJECT_PROCESS:
        return likeness.command_or_peer ? strlen(name) : 0;
    case OBJECT_SOCKET:
        return likeness.command_or_peer ? length_through_last(name, strlen(name), ':') : 0;
    default:
        return likeness.directory ? length_through_last(name, strlen(name), '/') : 0;
    }
}

static void append_key(struct buffer *key, const struct grouping *grouping,
                       const struct holder *holder, struct likeness likeness)
{
    const struct object_facts *facts = &holder->latest->facts;
    const struct holder *parent = graph_parent(holder);
    const struct group *parents = parent ? grouping->group_of[parent->index] : NULL;
    const uint64_t traits[] = {
        (uintptr_t)holder->machine,
        facts->kind,
        facts->direction,
        holder_leads_outside(grouping->answer, holder),
        graph_is_root(holder),
        likeness.labels ? holder->labels : 0,
        likeness.parent && parents ? parents->number : 0,
    };
    buffer_append(key, traits, sizeof(traits));
    buffer_append(key, name_of(holder), significant_length(holder, likeness));
}

static void join(struct group *group, const struct holder *holder)
{
    const char *name = name_of(holder);
    const char *example = name_of(group->example);
    size_t length = 0;
    while (length < group->common_length && name[length] == example[length]) {
        length++;
    }
    group->common_length = length;
    group->has_one_name &= name[length] == example[length] && !name[length];
    group->size++;
}

static void place(struct grouping *grouping, const struct holder *holder, struct likeness likeness)
{
    struct buffer key = {0};
    append_key(&key, grouping, holder, likeness);
    struct group *group = map_get(&grouping->groups, key.data, key.size);
    if (!group) {
        group = alloc_zeroed(sizeof(*group));
        *group = (struct group){
            .number = grouping->groups.count + 1,
            .example = holder,
            .common_length = strlen(name_of(holder)),
            .has_one_name = true,
        };
        map_put(&grouping->groups, key.data, key.size, group);
    }
    buffer_free(&key);
    join(group, holder);
    grouping->group_of[holder->index] = group;
    if (group->size < MIN_FOLD_SIZE) {
        grouping->box_count++;
    } else if (group->size == MIN_FOLD_SIZE) {
        grouping->box_count -= MIN_FOLD_SIZE - 2;
    }
}

/* Parents are placed first. Backwards, they are the later objects. */
static struct grouping group_alike(const struct answer *answer, struct likeness likeness)
{
    size_t count = answer->object_count;
    struct grouping grouping = {.answer = answer,
                                .group_of = alloc_zeroed(count * sizeof(struct group *))};
    for (size_t i = 0; i < count; i++) {
        size_t index = answer->direction == QUESTION_FORWARDS ? i : count - 1 - i;
        place(&grouping, answer->objects[index], likeness);
    }
    return grouping;
}

static void grouping_free(struct grouping *grouping)
{
    map_free(&grouping->groups, free);
    free(grouping->group_of);
}

static char *group_title(const struct group *group, const char *plural)
{
    const char *name = name_of(group->example);
    if (group->has_one_name && *name) {
        return alloc_string(name);
    }
    enum object_kind kind = group->example->latest->facts.kind;
    size_t length = group->common_length;
    /* Names are cut only at separators, never within a character or a number. */
    length = length_through_last(name, length, kind == OBJECT_SOCKET ? ':' : '/');
    return length > 0 ? alloc_format("%.*s*", (int)length, name) : alloc_string(plural);
}

static struct caption group_caption(const struct group *group)
{
    static const char *const plurals[] = {
        [OBJECT_PROCESS] = "processes", [OBJECT_FILE] = "files",
        [OBJECT_PIPE] = "pipes",        [OBJECT_SOCKET] = "sockets",
        [OBJECT_IPC] = "IPC objects",   [OBJECT_TERMINAL] = "terminals",
    };
    const char *plural = plurals[group->example->latest->facts.kind];
    return caption_from_raw(group_title(group, plural), alloc_string(plural));
}

static void fold_groups(struct folding *folding, const struct grouping *grouping, size_t count)
{
    folding->folds = alloc_resize(NULL, grouping->groups.count, sizeof(struct fold));
    for (size_t i = 0; i < count; i++) {
        struct group *group = grouping->group_of[i];
        if (group->size >= MIN_FOLD_SIZE && !group->fold) {
            size_t index = folding->fold_count++;
            group->fold = &folding->folds[index];
            *group->fold = (struct fold){index, group->size, group->example, group_caption(group)};
        }
        folding->fold_of[i] = group->fold;
    }
}

struct folding folding_make(const struct answer *answer)
{
    size_t count = answer->object_count;
    struct folding folding = {.fold_of = alloc_zeroed(count * sizeof(struct fold *))};
    if (count <= MAX_UNFOLDED_OBJECTS) {
        return folding;
    }
    struct grouping grouping = group_alike(answer, likenesses[0]);
    for (size_t i = 1; i < ARRAY_SIZE(likenesses) && grouping.box_count > MAX_BOXES; i++) {
        grouping_free(&grouping);
        grouping = group_alike(answer, likenesses[i]);
    }
    fold_groups(&folding, &grouping, count);
    grouping_free(&grouping);
    return folding;
}

void folding_free(struct folding *folding)
{
    for (size_t i = 0; i < folding->fold_count; i++) {
        caption_free(&folding->folds[i].caption);
    }
    free(folding->folds);
    free(folding->fold_of);
}
