/*
 * A merge calls the hooks as one pass does, however its scouts guess. The guests are scribbler.S
 * and those of two kept recordings. Boundaries fall right on events.
 */
#include "observer.h"
#include "part_memory.h"
#include "record_guest.h"
#include "scribbler.h"
#include "splice.h"

#include "base/alloc.h"
#include "machine/machine.h"
#include "proto/part_file.h"
#include "replayer/cut.h"
#include "replayer/handover.h"
#include "replayer/parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCRIBBLED "scribbler.rec"
#define SPLICED "spliced.rec"
#define SEGMENT_COUNT 5
#define MAX_STORES 200 /* to one frame, before a survey tires of it */
#define MAX_SIGHTINGS 8192
#define SURVEYED_FRAMES 2048

static struct replay *open_replay(const char *path, struct replay_options options)
{
    struct replay *replay;
    expect_success(replay_open(path, &options, &replay));
    return replay;
}

struct sighting {
    struct position position;
    gva_t rip;
    gpa_t frame;
};

struct survey {
    struct replay *replay;
    unsigned stores[SURVEYED_FRAMES];
    struct sighting sightings[MAX_SIGHTINGS];
    size_t count;
};

static void add_sighting(struct survey *survey, gpa_t address)
{
    struct guest_registers registers;
    replay_get_registers(survey->replay, &registers);
    if (survey->count < MAX_SIGHTINGS) {
        survey->sightings[survey->count++] =
            (struct sighting){replay_position(survey->replay), registers.rip, page_start(address)};
    }
}

static void survey_privilege(void *survey)
{
    add_sighting(survey, ARENA);
}

static void survey_audit(void *context, const struct audit_event *event)
{
    struct survey *survey = context;
    if (event->kind == AUDIT_NEW_CODE) {
        add_sighting(survey, event->code.physical);
    } else if (event->kind == AUDIT_STORE) {
        add_sighting(survey, event->store.physical);
        if (++survey->stores[event->store.physical / GUEST_PAGE_SIZE] == MAX_STORES) {
            hook_mark_frame(survey->replay, event->store.physical, false);
        }
    }
}

static struct survey *take_survey(const char *path)
{
    struct survey *survey = alloc_zeroed(sizeof(*survey));
    survey->replay = open_replay(path, (struct replay_options){0});
    hook_privilege(survey->replay, survey_privilege, survey);
    hook_audit(survey->replay, survey_audit, survey);
    for (size_t i = 0; i < SURVEYED_FRAMES; i++) {
        hook_mark_frame(survey->replay, i * GUEST_PAGE_SIZE, true);
    }
    expect_completion(survey->replay);
    replay_close(survey->replay);
    return survey;
}

/* A sighting in a frame that is written seldom enough to be marked. */
static struct sighting pick_quiet(const struct survey *survey, uint64_t *seed)
{
    for (;;) {
        struct sighting sighting = survey->sightings[next_random(seed) % survey->count];
        if (survey->stores[sighting.frame / GUEST_PAGE_SIZE] < MAX_STORES) {
            return sighting;
        }
    }
}

/* Makes SPLICED. */
static struct habitat splice_at_events(const char *source)
{
    struct habitat habitat;
    uint64_t seed = 1;
    struct survey *survey = take_survey(source);
    for (size_t i = 0; i < OBSERVER_PLACES; i++) {
        struct sighting sighting = pick_quiet(survey, &seed);
        habitat.frames[i] = sighting.frame;
        habitat.instructions[i] = sighting.rip;
    }
    static const char *const cuts[SEGMENT_COUNT] = {"1.rec", "2.rec", "3.rec", "4.rec", "5.rec"};
    struct replay *replay =
        open_seekable(source, (struct checkpoint_options){.no_cache = true}, NULL);
    struct replay_target until = TO_THE_END;
    for (size_t i = SEGMENT_COUNT; i-- > 0;) {
        struct position wanted = survey->sightings[survey->count * i / SEGMENT_COUNT].position;
        expect_success(cut_find_start(replay, target_at(wanted)));
        struct replay_target from = target_at(replay_position(replay));
        expect_success(splice_cut(source, from, until, cuts[i]));
        until = from;
    }
    splice_join(SPLICED, cuts, SEGMENT_COUNT, NO_LIE);
    replay_close(replay);
    free(survey);
    return habitat;
}

static int record_scribbler(void **state)
{
    return enter_scratch_directory(state) || !record_guest(SCRIBBLER, NULL, SCRIBBLED, "console");
}

static void list_new_code(void *pages, const struct audit_event *event)
{
    if (event->kind == AUDIT_NEW_CODE && event->code.address >= ARENA) {
        buffer_append(pages, &event->code.address, sizeof(gva_t));
    }
}

static struct buffer predict_new_code(void)
{
    static const gva_t entries[] = {[CALL_START] = START_OFFSET,
                                    [CALL_NEAR_END] = NEAR_END_OFFSET,
                                    [CALL_ACROSS] = ACROSS_OFFSET,
                                    [CALL_LEAD_IN] = LEAD_IN_OFFSET};
    struct buffer predicted = {0};
    bool has_run[ARENA_PAGES + 1] = {0};
    uint32_t dice = 0;
    for (unsigned round = 0; round < SCRIBBLER_ROUNDS; round++) {
        dice = dice * DICE_MULTIPLIER + DICE_INCREMENT;
        uint64_t page = (dice >> PAGE_DICE_SHIFT) % ARENA_PAGES;
        unsigned deed = dice >> DEED_DICE_SHIFT;
        if (deed == WRITE || deed == HAVE_KERNEL_WRITE) {
            has_run[page] = false;
        }
        for (uint64_t i = page; deed < WRITE && i <= page + (deed >= CALL_ACROSS); i++) {
            gva_t address = ARENA + i * GUEST_PAGE_SIZE + (i == page ? entries[deed] : 0);
            if (!has_run[i]) {
                buffer_append(&predicted, &address, sizeof(address));
            }
            has_run[i] = true;
        }
    }
    return predicted;
}

/* Closes the replay. */
static void expect_predicted_code(struct replay *replay)
{
    struct buffer predicted = predict_new_code();
    struct buffer found = {0};
    hook_audit(replay, list_new_code, &found);
    expect_completion(replay);
    replay_close(replay);
    assert_int_equal(found.size, predicted.size);
    assert_memory_equal(found.data, predicted.data, found.size);
    buffer_free(&found);
    buffer_free(&predicted);
}

static void test_code_is_new_when_it_first_runs_after_a_store(void **state)
{
    (void)state;
    expect_predicted_code(open_replay(SCRIBBLED, (struct replay_options){0}));
    expect_predicted_code(open_replay(SCRIBBLED, (struct replay_options){.block_instructions = 1}));
}

static void test_the_same_code_is_new_to_kvm(void **state)
{
    (void)state;
    struct replay *replay = open_replay(SCRIBBLED, (struct replay_options){0});
    struct error *error = machine_add_kvm(handover_machine(replay),
                                          (struct kvm_settings){.switch_seed = SWITCH_SEED_ALWAYS});
    if (error) {
        print_message("skipped, since: %s\n", error->message);
        error_free(error);
        replay_close(replay);
        skip();
    }
    expect_predicted_code(replay);
}

struct trial {
    struct observer observer; /* as it is before it attaches */
    bool do_scouts_differ;
    bool keeps_scout; /* with its hooks, from one segment to the next */
    bool is_damaged;  /* the recording */
    uint64_t segment_without_part;
    struct replay *merge;
    struct replay *scout;
    struct observer scout_observer;
    struct buffer part;
    struct cursor unread;
};

/* Returns false after an error, which only damage may cause. */
static bool survives(const struct trial *trial, struct error *error)
{
    if (error && trial->is_damaged) {
        expect_error(error, ERROR_DAMAGED, "");
        return false;
    }
    expect_success(error);
    return true;
}

static void dismiss_scout(struct trial *trial)
{
    replay_close(trial->scout);
    trial->scout = NULL;
    buffer_free(&trial->scout_observer.diary);
}

/* Returns whether there is a part. */
static bool scout(struct trial *trial, const struct part_label *label)
{
    bool is_new = !trial->scout;
    if (is_new) {
        trial->scout = open_replay(SPLICED, (struct replay_options){0});
        trial->scout_observer = trial->observer;
        trial->scout_observer.dice += trial->do_scouts_differ ? label->segment : 0;
    }
    struct replay *replay = trial->scout;
    struct part_writer *writer;
    trial->part.size = 0;
    expect_success(
        part_writer_create(handover_reader(replay), label, write_part, &trial->part, &writer));
    bool has_begun = survives(trial, replay_begin_part(replay, label->segment, writer, NULL, NULL));
    if (has_begun) {
        if (is_new) {
            observer_attach(&trial->scout_observer, replay);
        }
        survives(trial, replay_run(replay, TO_THE_END));
        expect_success(replay_finish_part(replay));
    }
    part_writer_close(writer);
    if (!trial->keeps_scout) {
        dismiss_scout(trial);
    }
    return has_begun;
}

static struct error *supply(void *context, uint64_t segment, struct part_reader **part)
{
    struct trial *trial = context;
    struct reader *reader = handover_reader(trial->merge);
    struct part_label label;
    expect_success(part_label_make(reader, "test", segment, &label));
    if (segment != trial->segment_without_part && scout(trial, &label)) {
        trial->unread = cursor_over(trial->part.data, trial->part.size);
        cursor_take(&trial->unread, sizeof(label));
        *part = part_reader_create(reader, &label, "the part", read_part, &trial->unread);
    }
    return NULL;
}

static char *observe(const struct trial *trial, struct replay *replay)
{
    struct observer observer = trial->observer;
    observer_attach(&observer, replay);
    assert_int_equal(survives(trial, replay_run(replay, TO_THE_END)), !trial->is_damaged);
    assert_int_equal(replay_is_complete(replay), !trial->is_damaged);
    buffer_append_format(&observer.diary, "\nend at %" PRIu64, replay_position(replay).branches);
    return buffer_take_string(&observer.diary);
}

static void expect_same_diary(const char *alone, const char *merged, uint64_t seed)
{
    size_t line = 0;
    for (size_t i = 0; alone[i] || merged[i]; i++) {
        if (alone[i] != merged[i]) {
            fail_msg("seed %lu: one pass has%.300s\nand the merge%.300s", seed, alone + line,
                     merged + line);
        }
        line = alone[i] == '\n' ? i : line;
    }
}

static struct merge_statistics compare(struct trial trial)
{
    struct replay *replay = open_replay(SPLICED, (struct replay_options){0});
    char *alone = observe(&trial, replay);
    replay_close(replay);
    assert_non_null(strstr(alone, "console at"));

    trial.merge = open_replay(SPLICED, (struct replay_options){0});
    replay_merge_parts(trial.merge, supply, &trial);
    char *merged = observe(&trial, trial.merge);
    struct merge_statistics statistics = replay_merge_statistics(trial.merge);
    replay_close(trial.merge);
    dismiss_scout(&trial);
    expect_same_diary(alone, merged, trial.observer.dice);
    buffer_free(&trial.part);
    free(alone);
    free(merged);
    return statistics;
}

/* The merge goes as far as the last change of the kernel's entry. */
static void test_scouts_that_guess_well_spare_the_merge(void **state)
{
    (void)state;
    struct habitat habitat = splice_at_events(SCRIBBLED);
    for (int keeps_scout = 0; keeps_scout < 2; keeps_scout++) {
        struct merge_statistics statistics =
            compare((struct trial){.observer = {.habitat = &habitat}, .keeps_scout = keeps_scout});
        assert_int_equal(statistics.parts, SEGMENT_COUNT);
        assert_in_range(statistics.replayed_branches, 1,
                        2 * statistics.branches * LAST_ENTRY_ROUND / SCRIBBLER_ROUNDS);
    }
}

/* One pass replays the log that was written while the checkpoint was being stored. */
static void test_a_checkpoint_whose_memory_is_damaged(void **state)
{
    (void)state;
    struct habitat habitat = splice_at_events(SCRIBBLED);
    struct reader *reader;
    struct segment segment;
    const struct batch *batch;
    expect_success(reader_open(SPLICED, &reader));
    expect_success(reader_segment(reader, SEGMENT_COUNT - 1, &segment));
    expect_success(reader_enter(reader, &segment));
    expect_success(reader_next(reader, &batch));
    uint64_t first_extent = reader_last_chunk(reader).end;
    reader_close(reader);

    struct buffer content = load_file(SPLICED);
    content.data[first_extent] ^= 1;
    save_file(SPLICED, content.data, content.size);
    buffer_free(&content);
    compare((struct trial){.observer = {.habitat = &habitat}, .is_damaged = true});
}

static void try_bad_guesses(const char *source, uint64_t usual_count)
{
    struct habitat habitat = splice_at_events(source);
    const char *wanted = getenv("RECOUNT_TRIALS");
    for (uint64_t seed = 1; seed <= (wanted ? strtoull(wanted, NULL, 10) : usual_count); seed++) {
        compare((struct trial){
            .observer = {&habitat, seed * GOLDEN_RATIO_64, 4U << 2 * (seed % 5)},
            .do_scouts_differ = seed % 2,
            .keeps_scout = seed % 3 == 0,
            .segment_without_part = seed % (2 * SEGMENT_COUNT + 1),
        });
    }
}

static void test_bad_guesses_about_code_and_privilege(void **state)
{
    (void)state;
    try_bad_guesses(SCRIBBLED, 24);
}

static void test_bad_guesses_about_devices_and_a_reboot(void **state)
{
    (void)state;
    try_bad_guesses(RECORDING, 6);
}

static void test_bad_guesses_about_leaps(void **state)
{
    (void)state;
    struct replay *replay = NULL;
    struct error *error = replay_open(DIRECT_RECORDING, &(struct replay_options){0}, &replay);
    replay_close(replay);
    if (error) {
        print_message("skipped, since: %s\n", error->message);
        expect_error(error, ERROR_FAILED, "made with the direct engine");
        skip();
    }
    try_bad_guesses(DIRECT_RECORDING, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_code_is_new_when_it_first_runs_after_a_store),
        cmocka_unit_test(test_the_same_code_is_new_to_kvm),
        cmocka_unit_test(test_scouts_that_guess_well_spare_the_merge),
        cmocka_unit_test(test_a_checkpoint_whose_memory_is_damaged),
        cmocka_unit_test(test_bad_guesses_about_code_and_privilege),
        cmocka_unit_test(test_bad_guesses_about_devices_and_a_reboot),
        cmocka_unit_test(test_bad_guesses_about_leaps),
    };
    return cmocka_run_group_tests(tests, record_scribbler, leave_scratch_directory);
}
