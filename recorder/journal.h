/*
 * The log on its way to the disk. The CPU's thread, which calls everything here, only fills
 * batches. One thread encodes, hashes and writes them, and another waits for the disk, so that a
 * slow fsync holds up neither.
 */
#pragma once

#include "proto/batch.h"
#include "recorder/worker.h"

struct journal;

/* Borrows `writer`, which has had everything up to the first event. */
struct error *journal_start(struct chunk_writer *writer, struct doorbell *cpu,
                            struct journal **journal) MUST_CHECK;

/* Starts with the events of a batch that another recording left without a mark. */
void journal_continue(struct journal *journal, const struct batch *unmarked);

void journal_add(struct journal *journal, struct event event, const void *data);

/* Whether the events since the last mark are as many as a batch should hold. */
bool journal_needs_mark(const struct journal *journal);

/* Puts these in the batch that is being filled. */
void journal_add_statistics(struct journal *journal, const struct engine_statistics *statistics);

/* Ends the batch, and sends it on its way. */
void journal_mark(struct journal *journal, const struct mark *mark);

/* Whether the guest should wait, so as not to run ahead of the file. */
bool journal_is_congested(const struct journal *journal);

bool journal_has_failed(const struct journal *journal);

/*
 * Writes what has been marked, then `end` unless that is NULL, waits for the disk, and frees the
 * journal. Returns the first failure that it ever had.
 */
struct error *journal_finish(struct journal *journal, const Recount__End *end) MUST_CHECK;
