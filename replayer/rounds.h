/* Reading a part, one round of its items at a time; see part_items.h. Private to this folder. */
#pragma once

#include "base/audit.h"
#include "replayer/digests.h"
#include "replayer/part_items.h"
#include "replayer/sights.h"

struct part_reader;

/* An ITEM_AUDIT, ITEM_FOLLOW, ITEM_STORE or ITEM_CODE. */
struct frame_news {
    enum part_item kind;
    gpa_t address;
};

/* A zeroed struct may be closed. */
struct rounds {
    struct part_reader *part;
    struct cursor block;
    bool is_in_last_block;
    bool has_ended;

    /* From rounds_read_way(). */
    struct buffer passing; /* the ITEM_CONSOLE and ITEM_FRAME items, which are well formed */
    bool has_unseen;
    bool has_leap;
    struct stop stop;

    /* From both, in order. */
    struct frame_news *news;
    size_t news_count;
    size_t news_capacity;

    /* From rounds_read_stop(). */
    struct sights *sights;
    struct replay_digests digests;
    struct audit_event code; /* for a STOP_NEW_CODE */

    /* The scout's hooks, in order of address, as of what has been read. */
    gva_t *hooked;
    size_t hooked_count;
    size_t hooked_capacity;
    uint64_t hook_changes;
};

/* Takes `part`. */
void rounds_open(struct rounds *rounds, struct part_reader *part);
void rounds_close(struct rounds *rounds);

/* In turn, until `has_ended`: up to the next stop, and then what was read and hooked there. */
struct error *rounds_read_way(struct rounds *rounds) MUST_CHECK;
struct error *rounds_read_stop(struct rounds *rounds) MUST_CHECK;

bool rounds_is_hooked(const struct rounds *rounds, gva_t address);

struct passing {
    enum part_item kind;
    struct output_item output;
    const uint8_t *bytes;
};

/* Takes one item, with its kind, from a cursor over `passing`. */
struct passing rounds_take_passing(struct cursor *items);
