/*
 * Writing a part; see parts.h. The rest of the replay tells its scout, which may be NULL, of all
 * that a hook can observe. Private to this folder.
 */
#pragma once

#include "replayer/part_items.h"
#include "replayer/sights.h"
#include "replayer/state.h"

/* In place of replay_go(). */
void scout_run(struct replay *replay);
void scout_destroy(struct scout *scout);

/* Around the hooks that fire at a stop. */
void scout_arrive(struct scout *scout, enum stop_kind kind);
void scout_arrive_at_code(struct scout *scout, const struct audit_event *event);
void scout_leave(struct scout *scout);

/* Whether reads are being kept. Those between two stops are not. */
bool scout_is_at_stop(const struct scout *scout);

/* `page` is NULL if there is none. */
void scout_note_page(struct scout *scout, struct place place, const uint8_t *page);

/* Whether the page would be kept, and has not been at this stop. */
bool scout_lacks_page(const struct scout *scout, struct place place);

/* Something has passed that a part cannot tell of. */
void scout_note_unseen(struct scout *scout);

/* A hook has been added. Unless that is at a stop, it may have missed something since the last. */
void scout_note_late_start(struct scout *scout);

void scout_note_hook(struct scout *scout, gva_t address, bool is_added);
void scout_note_leap(struct scout *scout);

/* For ITEM_CONSOLE and ITEM_FRAME. */
void scout_note_output(struct scout *scout, enum part_item kind, bool is_sent, const uint8_t *bytes,
                       size_t size);

/* For auditing.c. These need a scout. */
void scout_note_audit(struct scout *scout);
void scout_note_frame_news(struct scout *scout, enum part_item kind, gpa_t address);
