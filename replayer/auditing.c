#include "replayer/auditing.h"

#include "base/alloc.h"
#include "replayer/scout.h"

#include <stdlib.h>

#define IS_MARKED 1   /* by hook_mark_frame() */
#define HAS_RUN 2     /* since it was last written */
#define IS_FOLLOWED 4 /* by the scout, which may be this replay */
#define MATTERS (IS_MARKED | HAS_RUN)

void auditing_free(struct auditing *auditing)
{
    free(auditing->frames);
}

static uint64_t count_pages(const struct replay *replay)
{
    return machine_ram(replay->machine)->size / GUEST_PAGE_SIZE;
}

static bool find_page(const struct replay *replay, gpa_t address, uint64_t *page)
{
    uint64_t offset;
    bool is_ram = ram_locate(machine_ram(replay->machine)->size, address, 1, &offset);
    *page = offset / GUEST_PAGE_SIZE;
    return is_ram;
}

static uint8_t flags_at(const struct replay *replay, gpa_t address)
{
    const uint8_t *frames = replay->auditing.frames;
    uint64_t page;
    return frames && find_page(replay, address, &page) ? frames[page] : 0;
}

static bool is_unfollowed(uint8_t flags)
{
    return (flags & MATTERS) && !(flags & IS_FOLLOWED);
}

static void change_page(struct replay *replay, uint64_t page, uint8_t changed, bool sets)
{
    struct auditing *auditing = &replay->auditing;
    if (!auditing->frames) {
        auditing->frames = alloc_zeroed(count_pages(replay));
    }
    uint8_t before = auditing->frames[page];
    uint8_t after = sets ? before | changed : before & ~changed;
    if (after == before) {
        return;
    }
    auditing->frames[page] = after;
    auditing->unfollowed_count += is_unfollowed(after) - is_unfollowed(before);
    uint8_t needs_stores = replay->scout ? MATTERS | IS_FOLLOWED : MATTERS;
    if (!(before & needs_stores) != !(after & needs_stores)) {
        cpu_mark_frame(machine_cpu(replay->machine), page, after & needs_stores);
    }
}

static void change_frame(struct replay *replay, gpa_t address, uint8_t changed, bool sets)
{
    uint64_t page;
    if (find_page(replay, address, &page)) {
        change_page(replay, page, changed, sets);
    }
}

static void change_all(struct replay *replay, uint8_t changed, bool sets)
{
    uint64_t count = sets || replay->auditing.frames ? count_pages(replay) : 0;
    for (uint64_t page = 0; page < count; page++) {
        change_page(replay, page, changed, sets);
    }
}

void auditing_follow_all(struct replay *replay, bool follows)
{
    change_all(replay, IS_FOLLOWED, follows);
    replay->auditing.has_scout_met_code = false;
    replay->auditing.is_scout_ahead = false;
}

void auditing_follow(struct replay *replay, gpa_t address, bool follows)
{
    change_frame(replay, address, IS_FOLLOWED, follows);
}

void auditing_note_store(struct replay *replay, gpa_t address)
{
    change_frame(replay, address, HAS_RUN, false);
}

void auditing_note_scouted_code(struct replay *replay, gpa_t address)
{
    auditing_follow(replay, address, true);
    replay->auditing.has_scout_met_code = true;
}

void auditing_change_hooks(struct replay *replay, bool adds)
{
    struct auditing *auditing = &replay->auditing;
    auditing->hook_count += adds ? 1 : -1;
    auditing->is_scout_ahead = auditing->has_scout_met_code;
    auditing->began_ahead_of_machine = replay->stop != NULL;
    cpu_audit(machine_cpu(replay->machine), adds);
    change_all(replay, HAS_RUN, false);
    if (replay->scout && adds) {
        auditing_follow_all(replay, true);
        scout_note_audit(replay->scout);
    } else if (replay->scout && auditing->hook_count == 0) {
        /* No store would be heard of, so each would stay slow, as through all of a reboot. */
        auditing_follow_all(replay, false);
    }
}

/* On its way the CPU has met code that, to an audit which began later, is still new. */
void auditing_rejoin_machine(struct replay *replay)
{
    if (replay->auditing.began_ahead_of_machine) {
        replay->auditing.began_ahead_of_machine = false;
        cpu_start_audit_afresh(machine_cpu(replay->machine));
    }
}

/* A scout follows the frames that its own analyzer has marked, as the merge's probably has. */
static void follow_if_marked(struct replay *replay, gpa_t address)
{
    if (replay->scout && (flags_at(replay, address) & (IS_MARKED | IS_FOLLOWED)) == IS_MARKED) {
        auditing_follow(replay, address, true);
        scout_note_frame_news(replay->scout, ITEM_FOLLOW, address);
    }
}

void hook_mark_frame(struct replay *replay, gpa_t address, bool marks)
{
    change_frame(replay, address, IS_MARKED, marks);
    follow_if_marked(replay, address);
}

static bool admit_store(struct replay *replay, gpa_t address)
{
    uint8_t flags = flags_at(replay, address);
    auditing_note_store(replay, address);
    if (replay->scout && (flags & IS_FOLLOWED)) {
        auditing_follow(replay, address, false);
        scout_note_frame_news(replay->scout, ITEM_STORE, address);
        follow_if_marked(replay, address);
    }
    return flags & IS_MARKED;
}

static bool admit_code(struct replay *replay, gpa_t address)
{
    bool is_new = !(flags_at(replay, address) & HAS_RUN);
    change_frame(replay, address, replay->scout ? HAS_RUN | IS_FOLLOWED : HAS_RUN, true);
    return is_new;
}

bool auditing_admit(struct replay *replay, const struct audit_event *event)
{
    switch (event->kind) {
    case AUDIT_NEW_CODE:
        return admit_code(replay, event->code.physical);
    case AUDIT_STORE:
        return admit_store(replay, event->store.physical);
    case AUDIT_ENTRY:
        scout_note_unseen(replay->scout);
        break;
    }
    return true;
}

bool auditing_is_served(const struct replay *replay)
{
    return replay->auditing.unfollowed_count == 0 && !replay->auditing.is_scout_ahead;
}

bool auditing_is_marked(const struct replay *replay, gpa_t address)
{
    return flags_at(replay, address) & IS_MARKED;
}
