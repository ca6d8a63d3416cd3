/*
 * A replay's state, shared by set-up and the loop (replay.c), the machine's door (door.c), the
 * hooks (hooks.c), the readers of guest state (inspect.c) and seeking (seek.c, timeline.c and
 * snapshot.c), and by boundary.c and cut.c. Private to this folder.
 */
#pragma once

#include "replayer/auditing.h"
#include "replayer/digests.h"
#include "replayer/disks.h"
#include "replayer/hooks.h"
#include "replayer/ram_ledger.h"
#include "replayer/spare_frames.h"

struct hook_list {
    struct hook **items; /* in the order they were added */
    uint64_t *places;    /* the `where` of each, side by side for a quick search */
    size_t count;
    size_t capacity;
    size_t place_capacity;
    bool has_removed;
    uint64_t next_branch_count; /* of the earliest such hook, or UINT64_MAX */
    uint64_t changes;           /* how many hooks have been added and removed */
    unsigned leap_count;        /* of the hooks of that kind, like the next */
    unsigned privilege_count;
    uint8_t cpl; /* as those know it */
};

/* The hooks on addresses, counts and interrupts whose firing a part does not tell of. */
struct unserved_hooks {
    const struct hook **items;
    size_t count;
    size_t capacity;
};

enum replay_mode {
    REPLAY_OBSERVED,
    REPLAY_SEEKING,               /* no hook fires, and the console is silent */
    REPLAY_SEEKING_TO_THE_FINISH, /* nor can it be interrupted */
};

/* A run ends at whichever comes first. */
struct destination {
    struct position position;
    uint64_t elapsed;
};

struct replay {
    struct replay_options options;
    struct reader *reader;
    struct recording *recording;
    struct destination start; /* of the first segment that is kept */
    struct machine *machine;
    struct buffer power_on_state; /* of the machine */
    struct ram_ledger ram;
    bool checks_all_memory; /* even if it has to be fetched for that */
    struct replay_disks disks;
    struct position disks_idle_at; /* for the last time, if they are busy now */
    struct viewed_disk {
        struct replay *replay;
        size_t index;
    } viewed_disks[RECORDING_MAX_DISKS];
    struct hook_list hooks;
    struct auditing auditing;
    struct timeline *timeline; /* NULL without checkpoints */
    enum replay_mode mode;
    frame_watch_fn *watch_frame;
    void *frame_watcher;
    /* May be NULL. Sees each batch whose mark has been checked, unless the replay is seeking. */
    struct error *(*watch_batch)(void *context, const struct batch *batch);
    void *batch_watcher;

    struct peers *peers;             /* NULL if none was given, like the next */
    struct frame_spool *sent_frames; /* for them */
    struct spare_frames spares;
    bool awaits_frame; /* the next input is a peer's frame, which is not at hand */

    /* For parts.h. The first three are usually NULL. */
    struct scout *scout;
    struct merge *merge;
    const struct stop *stop;  /* where a merge stands, if its machine is behind */
    struct position fired_at; /* where it has called the hooks on the instruction itself */

    uint64_t missed_segment; /* the last whose boundary passed unchecked */
    bool stops_at_boundary;
    bool is_adrift;                   /* see MACHINE_ADRIFT */
    struct position translated_until; /* the limit of the last run that ended so */
    bool is_lost;                     /* the reader is in a segment that the machine does not fit */

    const struct batch *batch; /* NULL between two */
    size_t next_event;
    size_t next_input; /* the first input from `next_event` on, or the batch's count for its mark */
    struct guest_clock clock;
    struct checks checks;
    uint64_t mark_time;
    uint64_t missing_pages;       /* of a leap. Until they have come, memory is not the guest's */
    enum machine_stop final_stop; /* MACHINE_LIMIT while the machine can run */

    uint64_t time_limit; /* a clock reading this late stops the run */
    bool stop_requested;
    struct error *stop_error;
    char *difference;      /* found in a callback, where the registers cannot be read yet */
    struct error *failure; /* what has ended the replay for good */
    bool complete;
    bool keeps_last_requests; /* for a guest that may go on from the end, and waits for them */
    struct replay_digests digests;
};

/* The three parts of replay_run(). */
struct error *replay_resolve(const struct replay *replay, struct replay_target target,
                             struct destination *destination) MUST_CHECK;
void replay_go(struct replay *replay, struct destination destination);
struct error *replay_outcome(struct replay *replay) MUST_CHECK;

/* For going back: the replay has neither failed nor ended. */
void replay_forget_ending(struct replay *replay);

/* A run stops the machine at the next pause, and lets checkpoints and interruptions happen. */
struct position seek_next_pause(const struct replay *replay);
void seek_attend(struct replay *replay);

/*
 * If a checkpoint has turned out to be damaged, comes to the current position again from its
 * segment's start, unobserved, and returns true. Whatever failed to read a disk may then try again.
 */
bool seek_repair(struct replay *replay);

/*
 * After MACHINE_ADRIFT: comes to the current position again from a checkpoint, unobserved.
 */
void seek_recover(struct replay *replay);

/*
 * As reader_next() into `batch`. A replay that follows waits for its recorder to write the batch,
 * and to store any checkpoint that comes before it.
 */
struct error *follow_next_batch(struct replay *replay) MUST_CHECK;

/*
 * Gives the frame that the next input refers to, valid until the machine runs. A replay that is
 * itself a peer may get none, and must then return: see peers.h.
 */
struct error *peers_find_frame(struct replay *replay, struct frame_view *frame) MUST_CHECK;
void peers_note_sent(struct replay *replay, struct frame_view frame);
void peers_leave(struct replay *replay);

/* The callbacks by which the machine asks. */
struct machine_host replay_door_host(struct replay *replay);

/* Its memory may be read only as far as ram_content() has been asked for it. */
struct checked_state replay_door_observe(const struct replay *replay);

/* Each checks the machine against the log at the current position, and acts on the record. */
struct error *replay_door_input(struct replay *replay, const struct event *event) MUST_CHECK;
struct error *replay_door_peer_frame(struct replay *replay, const struct event *event,
                                     struct frame_view frame) MUST_CHECK;
struct error *replay_door_mark(struct replay *replay, const struct mark *mark) MUST_CHECK;
struct error *replay_door_end(struct replay *replay, const Recount__End *end) MUST_CHECK;

/* An ERROR_DIVERGED that names the position and RIP. Not for callbacks. */
struct error *replay_diverged(const struct replay *replay, const char *format, ...) RETURNS_ERROR
    PRINTF_LIKE(2, 3);

/* Calls the hooks for the reason that the machine stopped, if it has any. */
void hooks_fire_for_stop(struct replay *replay, enum machine_stop stop);

/* Calls the hooks on the instruction at `address`. */
void hooks_fire_at(struct replay *replay, gva_t address);

/* These two call the hooks only with what is news to them. */
void hooks_fire_for_privilege(struct replay *replay);
void hooks_fire_for_audit(struct replay *replay, const struct audit_event *event);

/* For the stores of devices, which would otherwise wait for the machine to run on. */
void hooks_fire_for_inputs(struct replay *replay);

/* The list is good until the next change of hooks. `is_hooked` tells of the part's. */
void hooks_list_unserved(const struct replay *replay, bool (*is_hooked)(const void *, gva_t),
                         const void *context, struct unserved_hooks *unserved);

/* Whether one of them may fire by the time that the branch count is `branches`. */
bool hooks_may_fire(const struct unserved_hooks *unserved, uint64_t branches);

void hooks_fire_for_leap(struct replay *replay);

/* Calls the hooks whose branch count has been reached. */
void hooks_fire_due(struct replay *replay);

/* For a scout that begins a part: notes the hooks in it as if they were new, and calls a reboot's.
 */
void hooks_start_afresh(struct replay *replay);

/* Take the hooks' breakpoints and watchpoints out of the CPU, and put them back. */
void hooks_disarm(struct replay *replay);
void hooks_arm(struct replay *replay);

void hooks_free(struct hook_list *hooks);
