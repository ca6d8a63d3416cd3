/*
 * Transfers: operations that move data while they last, such as a read or an io_uring request.
 * Flows open as the operation's ends become known, and all end with it, by its result.
 *
 * A thread's transfers nest, since one operation can set off another: setting an attribute makes
 * overlayfs copy the file. The functions that take a thread act on its innermost one.
 */
#pragma once

#include "analyzers/linux/activity/internal.h"

/* What a transfer reads or writes, and so which hooks may add to it. */
enum subject {
    SUBJECT_FILES,
    SUBJECT_LINK,
    SUBJECT_ATTRIBUTE,
    SUBJECT_MEMORY,
    SUBJECT_QUEUE,
};

struct transfer_end {
    gva_t file; /* 0 if no open file is at this end */
    gva_t backing_file;
    struct passage passage;
};

struct transfer {
    struct transfer *outer;
    enum subject subject;
    const char *operation;
    /* Takes what is read and gives what is written: the process, unless the kernel copies. */
    object_id holder;
    bool reads;
    bool writes;
    bool may_have_moved;         /* though its result says otherwise */
    struct transfer_end ends[2]; /* indexed by enum transfer_side */
    flow_id *flows;
    size_t flow_count;
    size_t flow_capacity;
    /* Of the datagrams that it has sent. */
    object_id last_destination;
    size_t destination_count;
    /* For operations whose result is not a count: what hooks on the way have seen move. */
    uint64_t bytes;
};

struct transfer *transfer_begin(struct thread *thread, enum subject subject, const char *operation);

/* The innermost transfer if it has this subject, or NULL. `thread` may be NULL. */
struct transfer *transfer_of(const struct thread *thread, enum subject subject);

/* The first file of a side is its end. Later ones lie below it, as overlayfs's layers do. */
void transfer_add_file(struct thread *thread, enum transfer_side side, gva_t file);
void transfer_add_object(struct thread *thread, enum transfer_side side, object_id object);
/* For a datagram, whose destination the kernel chooses on the way. */
void transfer_add_destination(struct thread *thread, object_id destination);

/*
 * Takes note of a result, as a count or a negative errno. A read that faults has filled its buffer
 * up to the fault, or has moved all its data and then could not store an offset or an address.
 */
void transfer_note_result(struct transfer *transfer, int64_t result);

/* Ends the transfer. A count of 0 with `has_moved` is one that is not known. */
void transfer_finish(struct thread *thread, bool has_moved, uint64_t bytes);

/* Takes the transfer from the thread with its flows open, for transfer_resume() or _end(). */
struct transfer *transfer_suspend(struct thread *thread);
void transfer_resume(struct thread *thread, struct transfer *transfer);
void transfer_end(struct activity *activity, struct transfer *transfer, bool has_moved,
                  uint64_t bytes);

/* Ends the transfers of a thread that will never return from them. */
void transfers_abandon(struct thread *thread);
