/*
 * Giving a replay's machine to another driver, which carries on from a position. Nothing is
 * copied: the machine, the disks and the reader remain the replay's, and last until it is closed.
 */
#pragma once

#include "machine/machine.h"
#include "proto/inherit.h"
#include "replayer/replay.h"

struct handover {
    struct machine *machine; /* its host is still the replay */
    struct log_point point;
    struct disk_request *requests; /* not answered yet, nor carried out; the oldest first */
    size_t request_count;
};

/* For adding an engine before the first run, and for its statistics. */
struct machine *handover_machine(struct replay *replay);

/* These two can be taken before the hand-over, and used after it, by one thread at a time. */
struct reader *handover_reader(struct replay *replay);
struct disk_source handover_disk(struct replay *replay, size_t disk);

/* Call before the first run or seek, so that the guest could go on even from the end. */
void handover_prepare(struct replay *replay);

/*
 * Hands over at the current position, unless the guest has stopped the machine. Afterwards the
 * replay can only be closed. Release `handover` with handover_free().
 */
struct error *handover_take(struct replay *replay, struct handover *handover) MUST_CHECK;
void handover_free(struct handover *handover);
