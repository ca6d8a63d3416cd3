/*
 * What the blocks of a part hold: items, none of which spans two blocks. Each is a byte for its
 * kind and then little-endian fields. They come in rounds of
 *
 *   what passed on the way, ITEM_STOP, what was read and hooked there, ITEM_LEAVE
 *
 * The first stop is where the segment starts. A last round without its stop counts for nothing.
 * Private to this folder.
 */
#pragma once

#include "base/guest.h"

enum part_item {
    ITEM_STOP = 1, /* struct stop */
    ITEM_LEAVE,
    ITEM_SIGHT,   /* see sights_record() */
    ITEM_HOOK,    /* an address; each needs its own ITEM_UNHOOK */
    ITEM_UNHOOK,  /* the same */
    ITEM_CONSOLE, /* struct output_item, and the bytes */
    ITEM_FRAME,   /* the same, for the network */
    ITEM_UNSEEN,  /* something passed that a part cannot tell of, such as a reboot */
    ITEM_DIGESTS, /* after a STOP_END: of memory, a count of disks in 8 bits, and of each disk */
    ITEM_LEAP,
    /* For auditing.h. Each has a physical address. */
    ITEM_AUDIT,  /* the scout follows every frame, and all code is new to it; the address is 0 */
    ITEM_FOLLOW, /* it follows this frame */
    ITEM_STORE,  /* one that it followed was written, and it follows that no longer */
    ITEM_CODE,   /* after a STOP_NEW_CODE: that frame, which it follows, and the virtual address */
};

enum stop_kind {
    STOP_PAUSE, /* the log has nothing more at this position, and its hooks have yet to fire */
    STOP_HOOK,
    STOP_END, /* of a complete recording */
    STOP_PRIVILEGE,
    STOP_NEW_CODE,
};

struct stop {
    uint32_t kind;
    uint8_t has_watched_console; /* on the way here, like the next three */
    uint8_t has_watched_frames;
    uint8_t has_watched_privilege;
    uint8_t has_audited;
    struct position position;
    uint64_t elapsed;
    struct position boot;
    struct guest_registers registers;
};

struct output_item {
    struct position position;
    uint64_t elapsed;
    uint32_t is_sent; /* by the guest */
    uint32_t size;
};

_Static_assert(sizeof(struct stop) == 272 && sizeof(struct guest_other_registers) == 656,
               "parts hold these as they lie in memory, so a change needs a new PART_VERSION");
