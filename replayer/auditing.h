/*
 * Between the CPU's audit and the hooks on it. Private to this folder.
 *
 * Which code is new depends on all that came before, and a CPU that starts from a checkpoint takes
 * all of it for new. So the replay itself keeps which frames have run since they were written, and
 * passes on only what is news by that. A merge keeps it up from a part, whose scout tells of each
 * frame that its own CPU takes for new, and of the next store to each frame that it *follows*.
 */
#pragma once

#include "base/audit.h"

struct replay;

/* A zeroed struct is ready. */
struct auditing {
    unsigned hook_count;
    uint8_t *frames;           /* flags, for each page of RAM; NULL until one is set */
    uint64_t unfollowed_count; /* of the frames whose next store matters */
    /* Whether the scout has met code, and whether it had by the time that this audit began. */
    bool has_scout_met_code;
    bool is_scout_ahead;
    bool began_ahead_of_machine;
};

void auditing_free(struct auditing *auditing);

/* For each hook that is armed or disarmed. All code is new afterwards. */
void auditing_change_hooks(struct replay *replay, bool adds);

/* Takes note of an event of the CPU, or of a part. Returns whether it is one for the hooks. */
bool auditing_admit(struct replay *replay, const struct audit_event *event);

/* For a merge whose machine has caught up. */
void auditing_rejoin_machine(struct replay *replay);

/* The rest is what a merge's part says. An address outside RAM is passed over. */
void auditing_follow_all(struct replay *replay, bool follows);
void auditing_follow(struct replay *replay, gpa_t address, bool follows);
void auditing_note_store(struct replay *replay, gpa_t address);
void auditing_note_scouted_code(struct replay *replay, gpa_t address);

/* Whether a part that audits would tell of all that the hooks must see, from here on. */
bool auditing_is_served(const struct replay *replay);

bool auditing_is_marked(const struct replay *replay, gpa_t address);
