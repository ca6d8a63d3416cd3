/*
 * The pages that a scout read at the current stop. Scout and merge keep the same table, of bounded
 * size, so a part holds only the lines of a page that differ from when its slot was last used.
 * Private to this folder.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

struct sights;

#define TRANSLATED_PAGES 64
#define NO_FRAME UINT64_MAX

enum place_kind {
    PLACE_VIRTUAL,  /* `space` is CR3 */
    PLACE_PHYSICAL, /* `space` is 0 */
    PLACE_DISK,     /* `space` is its number; the last page is padded with zeros */
    PLACE_OTHER_REGISTERS,
    /* As PLACE_VIRTUAL, but it begins with the frames of TRANSLATED_PAGES pages, or NO_FRAME. */
    PLACE_TRANSLATIONS,
};

/* A page, or its end. */
struct place {
    uint64_t kind;
    uint64_t space;
    uint64_t start; /* the address of the first byte that counts */
};

struct sights *sights_create(void);
void sights_destroy(struct sights *sights);

/* Forgets which pages were seen. Pointers from sights_find() last until the next sights_apply(). */
void sights_next_stop(struct sights *sights);

/*
 * Appends an ITEM_SIGHT for a page, or for NULL, which says that there is none. It appends nothing
 * if the place has been seen at this stop, or if too many have.
 */
void sights_record(struct sights *sights, struct place place, const uint8_t *page,
                   struct buffer *items);

/* Takes the fields of an ITEM_SIGHT. */
void sights_apply(struct sights *sights, struct cursor *item);

/* Whether all of the place was seen at this stop. What its page holds before it may be stale. */
bool sights_find(const struct sights *sights, struct place place, const uint8_t **page);
