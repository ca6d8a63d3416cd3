/*
 * Replaying segments in parallel, with the result of one pass. Public.
 *
 * A scout runs an analyzer on one segment. Its findings are thrown away, since it lacks the past.
 * What it keeps, as a part, is facts about the machine: which addresses were hooked, each stop at
 * one of them, and the pages that were read there.
 *
 * The merge runs the analyzer once, in order. Its replay goes from one stop of a part to the next
 * without running the machine, and answers reads from the part. If the analyzer has a hook that the
 * scout lacked, or reads what the scout did not, the machine catches up and answers itself. So how
 * well a scout guesses decides the speed, and cannot change the result.
 */
#pragma once

#include "replayer/replay.h"

struct part_reader;
struct part_writer;

/* Finishes the part and begins another, or does not return. */
typedef void part_sequel_fn(void *context);

/*
 * Takes a replay to the start of a segment. The next replay_run() goes to that segment's end,
 * whatever its target, and writes the part. There it calls `sequel`, if that is given and the
 * recording goes on, and does the same again. Borrows `writer`.
 *
 * Hooks that are in place are told of a reboot, so that their analyzer starts afresh.
 */
struct error *replay_begin_part(struct replay *replay, uint64_t segment, struct part_writer *writer,
                                part_sequel_fn *sequel, void *context) MUST_CHECK;

/* After the run, and whatever reads its final state. A part of a run that fell short is of use. */
struct error *replay_finish_part(struct replay *replay) MUST_CHECK;

/* Whether a part is being written. An analyzer may then hook and read more than it needs. */
bool replay_is_scouting(const struct replay *replay);

/* Gives the part of a segment, which the replay closes, or NULL. Segments are asked in order. */
typedef struct error *part_supply_fn(void *context, uint64_t segment, struct part_reader **part);

/* Has the next replay_run() use parts. It ends seeking, and no other run may follow it. */
void replay_merge_parts(struct replay *replay, part_supply_fn *supply, void *context);

/* The segment that holds `target`. */
struct error *replay_find_segment(const struct replay *replay, struct replay_target target,
                                  uint64_t *segment) MUST_CHECK;

struct merge_statistics {
    uint64_t parts;
    uint64_t branches;          /* that those cover */
    uint64_t replayed_branches; /* of those, by the merge's own machine */
};

struct merge_statistics replay_merge_statistics(const struct replay *replay);
