/*
 * What the seek benchmark and the system tests need of the replayer's library. Each line of output
 * is a name and a value.
 *
 *     seek_probe list REC CACHE [N]      indexes, every N branches if given, and lists
 *     seek_probe seek REC CACHE N        times N seeks, and steps back from each
 *     seek_probe continue REC CACHE [N]  times N branches with idle breakpoints, and without
 */
#include "base/clock.h"
#include "replayer/checkpoints.h"
#include "replayer/hooks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEPS_BACK 20
#define BREAKPOINTS_PER_MODE 5
#define LAPS 200
#define USER_MODE 3

static void require(struct error *error)
{
    if (error) {
        fprintf(stderr, "seek_probe: %s\n", error->message);
        exit(error->kind);
    }
}

/* Without a cache it is a plain replay. */
static struct replay *open_replay(const char *path, const char *cache, uint64_t interval)
{
    struct replay *replay;
    require(replay_open(path, &(struct replay_options){0}, &replay));
    if (cache) {
        struct checkpoint_options options = {.cache_directory = cache, .branch_interval = interval};
        require(replay_enable_checkpoints(replay, &options));
    }
    return replay;
}

static struct replay_target at(uint64_t branches)
{
    return (struct replay_target){TARGET_POSITION, .position = {branches, 0}};
}

static uint64_t seek_to_end(struct replay *replay)
{
    require(replay_seek(replay, (struct replay_target){.kind = TARGET_END}));
    return replay_position(replay).branches;
}

static void print_seconds(const char *name, uint64_t nanoseconds)
{
    printf("%s %.6f\n", name, (double)nanoseconds / NS_PER_SECOND);
}

static void list(struct replay *replay)
{
    seek_to_end(replay);
    struct position position = POSITION_END;
    do {
        position = replay_checkpoint_before(replay, position);
        printf("checkpoint %" PRIu64 "+%" PRIu64 "\n", position.branches, position.steps);
    } while (position.branches);
}

/* Multiples of the golden ratio cover the recording evenly, in long jumps both ways. */
static uint64_t scattered(uint64_t number, uint64_t limit)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    return (unsigned __int128)(number * golden) * limit >> 64;
}

static void time_seeks(struct replay *replay, uint64_t count)
{
    uint64_t start = clock_monotonic();
    uint64_t end = seek_to_end(replay);
    print_seconds("seek", clock_monotonic() - start);
    for (uint64_t i = 1; i < count; i++) {
        start = clock_monotonic();
        require(replay_seek(replay, at(scattered(i, end))));
        print_seconds("seek", clock_monotonic() - start);
        for (unsigned step = 0; step < STEPS_BACK; step++) {
            start = clock_monotonic();
            require(replay_step_back(replay));
            print_seconds(step ? "step" : "first-step", clock_monotonic() - start);
        }
    }
    /* A debugger that has run to a breakpoint has left no checkpoint near it. */
    for (uint64_t i = 1; i < count / 2; i++) {
        uint64_t target = scattered(count + i, end);
        struct position before = replay_checkpoint_before(replay, at(target).position);
        require(replay_seek(replay, at(before.branches)));
        require(replay_run(replay, at(target)));
        start = clock_monotonic();
        require(replay_step_back(replay));
        print_seconds("step-after-run", clock_monotonic() - start);
    }
}

static void count_hit(void *context)
{
    ++*(uint64_t *)context;
}

/* They go in the middle of instructions that the guest runs, so their pages are busy ones. */
static void add_breakpoints(struct replay *replay, uint64_t end, uint64_t *hits)
{
    unsigned added[2] = {0};
    for (uint64_t i = 1; i < LAPS && added[0] + added[1] < 2 * BREAKPOINTS_PER_MODE; i++) {
        struct replay_target target = at(scattered(i, end));
        struct guest_registers first;
        struct guest_registers second;
        require(replay_seek(replay, target));
        replay_get_registers(replay, &first);
        target.position.steps++;
        require(replay_seek(replay, target));
        replay_get_registers(replay, &second);
        bool is_user = first.cpl == USER_MODE;
        if (replay_position(replay).steps == 1 && second.rip - first.rip > 2 &&
            added[is_user] < BREAKPOINTS_PER_MODE) {
            added[is_user]++;
            hook_instruction(replay, first.rip + 2, count_hit, hits);
            printf("breakpoint %#" PRIx64 "\n", first.rip + 2);
        }
    }
}

static uint64_t time_run(struct replay *replay, uint64_t branches)
{
    uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    require(replay_run(replay, at(branches)));
    return clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
}

/* The two replays take turns, so that a change in the host's load hits them alike. */
static void time_continue(struct replay *debugged, struct replay *plain, uint64_t limit)
{
    uint64_t end = min_u64(seek_to_end(debugged), limit ? limit : UINT64_MAX);
    uint64_t hits = 0;
    add_breakpoints(debugged, end, &hits);
    require(replay_seek(debugged, at(0)));
    uint64_t plain_time = 0;
    uint64_t debugged_time = 0;
    for (uint64_t lap = 1; lap <= LAPS; lap++) {
        plain_time += time_run(plain, end / LAPS * lap);
        debugged_time += time_run(debugged, end / LAPS * lap);
    }
    print_seconds("plain", plain_time);
    print_seconds("debugged", debugged_time);
    printf("hits %" PRIu64 "\n", hits);
}

int main(int count, char **words)
{
    if (count < 4) {
        require(error_new(ERROR_USAGE, "usage: list|seek|continue REC CACHE [NUMBER]"));
    }
    uint64_t number = count > 4 ? strtoull(words[4], NULL, 0) : 0;
    bool is_listing = strcmp(words[1], "list") == 0;
    struct replay *replay = open_replay(words[2], words[3], is_listing ? number : 0);
    if (is_listing) {
        list(replay);
    } else if (strcmp(words[1], "seek") == 0) {
        time_seeks(replay, number);
    } else {
        struct replay *plain = open_replay(words[2], NULL, 0);
        time_continue(replay, plain, number);
        replay_close(plain);
    }
    replay_close(replay);
    return EXIT_SUCCESS;
}
