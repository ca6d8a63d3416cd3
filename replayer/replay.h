/*
 * Replaying a recording. Public: this header and hooks.h are all that analyzers see.
 * One thread uses a replay.
 */
#pragma once

#include "base/error.h"
#include "base/guest.h"

struct keyring;
struct replay;
struct source;

/* Called several times a second while a replay waits. An error ends the replay. */
typedef struct error *replay_wait_fn(void *context);

/* A zeroed struct selects the defaults. */
struct replay_options {
    const struct keyring *keys; /* for a sealed recording */
    /* Receives the guest's console output. NULL discards it. */
    void (*write_console)(void *context, const uint8_t *bytes, size_t size);
    void *context;
    /*
     * If set, the replay follows: at the end of a file that is still being recorded it waits for
     * more, and so it ends as the recorder does, complete or truncated.
     */
    replay_wait_fn *attend_to_wait;
    void *wait_context;
    /*
     * If set, the memory of a remote recording is fetched on first touch. That may be anywhere, in
     * mid-instruction too, so a failure goes to this function, which must not return. So does that
     * of a merge which cannot bring its machine to where a part has led it.
     */
    void (*give_up)(struct error *error);
    /* Cache sizes, which the guest cannot tell apart. */
    uint64_t code_cache_bytes;
    uint32_t tlb_entries;
    uint32_t block_instructions;
    bool writes_perf_map;
};

/* A POS of the command line. */
struct replay_target {
    enum {
        TARGET_END,
        TARGET_POSITION,
        TARGET_ELAPSED,   /* nanoseconds since the start */
        TARGET_UNIX_TIME, /* nanoseconds since 1970 */
        TARGET_START,     /* see replay_start_position() */
    } kind;
    struct position position;
    uint64_t nanoseconds;
};

struct error *replay_open(const char *path, const struct replay_options *options,
                          struct replay **replay) MUST_CHECK;

/* The same for any source of proto/source.h. The replay takes it, even if this fails. */
struct error *replay_open_source(struct source *source, const struct replay_options *options,
                                 struct replay **replay) MUST_CHECK;
void replay_close(struct replay *replay);

/*
 * A replay that fetches memory on first touch passes over two checks, since they would touch all
 * of it: a mark's, of a slice that is neither whole nor written to, and the final digest. After
 * this call it makes them too.
 */
void replay_check_all_memory(struct replay *replay);

/* Replaces the options' `write_console` and `context`. */
void replay_set_console(struct replay *replay, void (*write)(void *, const uint8_t *, size_t),
                        void *context);

/* Replaces the options' `attend_to_wait` and `wait_context`. */
void replay_follow(struct replay *replay, replay_wait_fn *attend, void *context);

/* For a replay that follows, turns the end into the last mark so far. Returns others as they are.
 */
struct replay_target replay_pin(struct replay *replay, struct replay_target target);

/*
 * Shows `watch` each frame that the guest sends or receives; NULL ends that. A frame is sent in
 * the middle of an instruction, where only the position's branch count and the time can be read.
 */
typedef void frame_watch_fn(void *context, bool is_sent, const uint8_t *frame, size_t size);
void replay_watch_frames(struct replay *replay, frame_watch_fn *watch, void *context);

/*
 * Runs forward, calling hooks, and succeeds at `target`, at the end of a complete recording, or
 * where a hook asked to stop. Otherwise the error's kind says how the replay ended: truncated,
 * diverged or damaged. The guest's state can be read afterwards in every case.
 *
 * Wherever it returns, all that the log has at that position has been applied and checked, so the
 * state at a position is the same however the replay came there.
 */
struct error *replay_run(struct replay *replay, struct replay_target target) MUST_CHECK;

/* Takes a replay that has no hooks to the start of a segment. It needs no checkpoints. */
struct error *replay_enter_segment(struct replay *replay, uint64_t number) MUST_CHECK;

/* As replay_run(), until the next segment's checkpoint has been found to match, or to the end. */
struct error *replay_run_segment(struct replay *replay) MUST_CHECK;

/* Fails where replay_run() would refuse `target`. */
struct error *replay_check_target(const struct replay *replay,
                                  struct replay_target target) MUST_CHECK;

/* For hooks: makes replay_run() return `error`, which may be NULL, once the hook is done. */
void replay_stop(struct replay *replay, struct error *error);

struct position replay_position(const struct replay *replay);

/*
 * Where the recording begins: at power-on, or in mid-run if its past was dropped or cut away. A new
 * replay stands there, and an earlier target is an error. Positions and times count from power-on.
 */
struct position replay_start_position(const struct replay *replay);
uint64_t replay_start_elapsed(const struct replay *replay);

/* Where the boot that the current position belongs to began, perhaps before that. */
struct position replay_boot_position(const struct replay *replay);

/* The wall-clock time at the current position, in nanoseconds since 1970. */
uint64_t replay_time(const struct replay *replay);

/* The same, in nanoseconds since the start. It never decreases. */
uint64_t replay_elapsed(const struct replay *replay);

/* Whether the replay has reached the end of a complete recording, and matched it. */
bool replay_is_complete(const struct replay *replay);

/* Whether an interrupt, an NMI or a debug trap comes before the next instruction. */
bool replay_interrupt_is_due(const struct replay *replay);

#define REPLAY_MAX_RAM_RANGES 2

struct ram_range {
    gpa_t start;
    uint64_t size;
};

/* Where the guest has RAM, in ascending order. Returns the number of ranges. */
size_t replay_ram_ranges(const struct replay *replay,
                         struct ram_range ranges[REPLAY_MAX_RAM_RANGES]);

/* Reading the guest changes nothing in it. The reads fail unless every byte is mapped RAM. */
void replay_get_registers(const struct replay *replay, struct guest_registers *registers);
void replay_get_other_registers(const struct replay *replay,
                                struct guest_other_registers *registers);
bool replay_read_physical(const struct replay *replay, gpa_t address, void *data, size_t size);
bool replay_read_virtual(const struct replay *replay, uint64_t cr3, gva_t address, void *data,
                         size_t size);
bool replay_translate(const struct replay *replay, uint64_t cr3, gva_t address, gpa_t *physical);

/*
 * The bytes from `address` to the end of its page, or NULL. Valid until the replay moves. A scout
 * keeps those and none before them.
 */
const uint8_t *replay_peek(const struct replay *replay, uint64_t cr3, gva_t address);
