#include "analyzers/network/matching.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Strangers say short things alike, such as "OK". */
#define MIN_TELLING_BYTES 16

/* On each side in time. A message with more lookalikes than this is not taken for unique. */
#define MAX_NEIGHBOURS 256

struct entry {
    uint64_t key; /* of all that must be equal */
    uint64_t time;
    struct sighting *sighting;
    struct entry *candidate; /* the nearest in order */
    bool has_rivals;
};

/* One pass over the messages that are still single. EVIDENCE_NONE looks only for doubts. */
struct round {
    enum evidence evidence;
    uint64_t max_skew;
    struct entry *entries;
    size_t count;
};

static uint64_t hash_text(const char *text)
{
    return XXH3_64bits(text, strlen(text));
}

static uint64_t key_of(const struct message *message, enum evidence evidence)
{
    uint64_t particulars[2] = {0};
    if (evidence == EVIDENCE_SEQUENCE) {
        particulars[0] = message->sequence;
    } else if (evidence == EVIDENCE_ADDRESSES) {
        bool is_sent = message->direction == DIRECTION_OUT;
        particulars[0] = hash_text(is_sent ? message->local : message->remote);
        particulars[1] = hash_text(is_sent ? message->remote : message->local);
    } else if (evidence == EVIDENCE_EXCHANGE) {
        particulars[0] = message->reply_length;
        particulars[1] = message->reply_digest;
    }
    const uint64_t parts[] = {message->is_stream, message->length, message->digest, particulars[0],
                              particulars[1]};
    return XXH3_64bits(parts, sizeof(parts));
}

static bool is_telling(const struct message *message)
{
    return message->length + message->reply_length >= MIN_TELLING_BYTES;
}

static bool can_have(const struct message *message, enum evidence evidence)
{
    switch (evidence) {
    case EVIDENCE_SEQUENCE:
        return message->is_stream;
    case EVIDENCE_EXCHANGE:
        return message->reply_length > 0 && is_telling(message);
    case EVIDENCE_PAYLOAD:
        return message->length >= MIN_TELLING_BYTES &&
               (message->direction == DIRECTION_IN || message->reply_length == 0);
    default:
        return true;
    }
}

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    if (a->key != b->key) {
        return a->key < b->key ? -1 : 1;
    }
    if (a->time != b->time) {
        return a->time < b->time ? -1 : 1;
    }
    return (a->sighting > b->sighting) - (a->sighting < b->sighting);
}

static bool are_close(const struct round *round, const struct entry *a, const struct entry *b)
{
    return max_u64(a->time, b->time) - min_u64(a->time, b->time) <= round->max_skew;
}

/* Looks at the entries on one side: `stride` is 1 or -1. */
static void find_candidates(const struct round *round, size_t index, int stride)
{
    struct entry *entry = &round->entries[index];
    bool minds_time = round->evidence != EVIDENCE_SEQUENCE && round->evidence != EVIDENCE_NONE;
    size_t seen = 0;
    for (index += stride; index < round->count && !entry->has_rivals; index += stride) {
        struct entry *other = &round->entries[index];
        if (other->key != entry->key || (minds_time && !are_close(round, entry, other))) {
            return;
        }
        entry->has_rivals = ++seen > MAX_NEIGHBOURS;
        if (other->sighting->machine != entry->sighting->machine &&
            other->sighting->message.direction != entry->sighting->message.direction) {
            entry->has_rivals |= entry->candidate != NULL;
            entry->candidate = entry->candidate ? entry->candidate : other;
        }
    }
}

static enum doubt explain(const struct round *round, const struct entry *entry)
{
    if (!are_close(round, entry, entry->candidate)) {
        return DOUBT_CLOCKS;
    }
    return is_telling(&entry->sighting->message) ? DOUBT_REPLY : DOUBT_SHORT;
}

static void judge(const struct round *round, const struct entry *entry)
{
    struct sighting *sighting = entry->sighting;
    const struct entry *other = entry->candidate;
    if (!other || sighting->doubt) {
        return;
    }
    sighting->peer = other->sighting;
    if (round->evidence == EVIDENCE_NONE) {
        sighting->doubt = explain(round, entry);
    } else if (entry->has_rivals || other->has_rivals || other->sighting->doubt) {
        sighting->doubt = DOUBT_AMBIGUOUS;
    } else {
        sighting->evidence = round->evidence;
    }
}

static void play_round(struct round *round, struct sighting *sightings, size_t count)
{
    round->count = 0;
    for (struct sighting *sighting = sightings; sighting < sightings + count; sighting++) {
        const struct message *message = &sighting->message;
        if (!sighting->evidence && can_have(message, round->evidence)) {
            round->entries[round->count++] = (struct entry){.key = key_of(message, round->evidence),
                                                            .time = message->segments[0].time,
                                                            .sighting = sighting};
        }
    }
    qsort(round->entries, round->count, sizeof(struct entry), compare_entries);
    for (size_t i = 0; i < round->count; i++) {
        find_candidates(round, i, -1);
        find_candidates(round, i, 1);
    }
    for (size_t i = 0; i < round->count; i++) {
        judge(round, &round->entries[i]);
    }
}

void matching_run(struct sighting *sightings, size_t count, uint64_t max_skew)
{
    static const enum evidence order[] = {EVIDENCE_SEQUENCE, EVIDENCE_ADDRESSES, EVIDENCE_EXCHANGE,
                                          EVIDENCE_PAYLOAD, EVIDENCE_NONE};
    struct entry *entries = alloc_resize(NULL, count, sizeof(*entries));
    for (size_t i = 0; count > 0 && i < ARRAY_SIZE(order); i++) {
        play_round(&(struct round){order[i], max_skew, entries, 0}, sightings, count);
    }
    free(entries);
}

const char *evidence_name(enum evidence evidence)
{
    static const char *const names[] = {
        [EVIDENCE_NONE] = "",
        [EVIDENCE_SEQUENCE] = "sequence",
        [EVIDENCE_ADDRESSES] = "addresses",
        [EVIDENCE_EXCHANGE] = "exchange",
        [EVIDENCE_PAYLOAD] = "payload",
    };
    return names[evidence];
}

const char *doubt_name(enum doubt doubt)
{
    static const char *const names[] = {
        [DOUBT_NONE] = "",
        [DOUBT_CLOCKS] = "clocks",
        [DOUBT_SHORT] = "short",
        [DOUBT_REPLY] = "reply",
        [DOUBT_SOCKET] = "socket",
        [DOUBT_ORDER] = "order",
        [DOUBT_AMBIGUOUS] = "ambiguous",
    };
    return names[doubt];
}
