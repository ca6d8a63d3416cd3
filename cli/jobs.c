#include "cli/jobs.h"

#include "base/alloc.h"
#include "cli/destination.h"
#include "cli/jobs/given_parts.h"
#include "cli/jobs/pool.h"
#include "cli/output.h"
#include "cli/stop.h"
#include "replayer/handover.h"
#include "replayer/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct jobs {
    const struct jobs_settings *settings;
    const char *analyzer;
    struct replay *replay;

    /* A merge has one of the two. */
    struct pool *pool;
    struct given_parts *given;
    struct segment_range range;

    /* A scout. */
    struct segment_choice segment;
    bool is_pooled;
    struct post post; /* if it is, like the next */
    int real_stderr;
    struct destination destination; /* if it is not */
    struct part_writer *writer;
};

struct error *option_segment(const char *text, void *field)
{
    const char *rest = text;
    struct segment_choice choice = {.is_given = true};
    if (!option_take_number(&rest, &choice.number) || *rest != '\0') {
        return error_new(ERROR_USAGE, "'%s' is not a segment's number; 'recount info' lists them",
                         text);
    }
    *(struct segment_choice *)field = choice;
    return NULL;
}

static struct error *option_path_list(const char *text, void *field)
{
    struct path_list *list = field;
    list->items = alloc_grow(list->items, &list->capacity, list->count + 1, sizeof(*list->items));
    list->items[list->count++] = text;
    return NULL;
}

#define FIELD(member) offsetof(struct jobs_settings, member)

const struct option_spec jobs_options[] = {
    {"jobs", "N", option_count, FIELD(count), "replay N segments at a time, with the same result",
     .letter = 'j'},
    {"part", "N", option_segment, FIELD(part),
     .help = "replay only segment N, to a part for --merge"},
    {"part-file", "FILE", option_string, FIELD(part_path),
     .help = "the new file for that part, or - for stdout"},
    {"merge", "FILE", option_path_list, FIELD(merged),
     .help = "go by these parts, one for each segment", .takes_several = true},
    {"merge-statistics", NULL, option_flag, FIELD(shows_statistics),
     .help = "say how much the merge had to replay itself"},
    {0},
};

bool jobs_are_wanted(const struct jobs_settings *settings)
{
    return settings->count > 1 || settings->part.is_given || settings->part_path ||
           settings->merged.count > 0;
}

static struct error *check_settings(const struct jobs_settings *settings)
{
    if ((settings->count > 1) + settings->part.is_given + (settings->merged.count > 0) > 1) {
        return error_new(ERROR_USAGE, "give only one of --jobs, --part and --merge");
    }
    if (settings->part.is_given != (settings->part_path != NULL)) {
        return error_new(ERROR_USAGE, "--part N and --part-file FILE go together");
    }
    if (settings->count > POOL_MAX_JOBS) {
        return error_new(ERROR_USAGE, "--jobs is %" PRIu32 ", and the limit is %d", settings->count,
                         POOL_MAX_JOBS);
    }
    return NULL;
}

/* Returns a descriptor for what `fd` was. */
static struct error *silence(int fd, int *original)
{
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    *original = dup(fd);
    if (null < 0 || *original < 0 || dup2(null, fd) < 0) {
        return error_from_errno(errno, "cannot open /dev/null");
    }
    close(null);
    return NULL;
}

static struct error *write_to_stdout(struct jobs *jobs, int fd)
{
    jobs->destination = (struct destination){.name = "stdout", .stream = fdopen(fd, "w")};
    return jobs->destination.stream ? NULL : error_from_errno(errno, "cannot write to stdout");
}

/* What its analyzer prints is worthless, and the merge meets the recording's faults itself. */
static struct error *become_scout(struct jobs *jobs)
{
    int real_stdout = -1;
    struct error *error = silence(STDOUT_FILENO, &real_stdout);
    if (!error && jobs->is_pooled) {
        close(real_stdout);
        return silence(STDERR_FILENO, &jobs->real_stderr);
    }
    if (!error && strcmp(jobs->settings->part_path, "-") == 0) {
        return write_to_stdout(jobs, real_stdout);
    }
    close(real_stdout);
    return error ? error : destination_open(&jobs->destination, jobs->settings->part_path);
}

struct error *jobs_start(const struct jobs_settings *settings, const char *analyzer,
                         struct jobs **started)
{
    *started = NULL;
    if (!jobs_are_wanted(settings)) {
        return NULL;
    }
    struct jobs *jobs = *started = alloc_zeroed(sizeof(*jobs));
    *jobs = (struct jobs){settings, analyzer, .segment = settings->part, .post = {.line = -1}};
    struct error *error = check_settings(settings);
    if (!error && settings->count > 1) {
        error = pool_start(settings->count, &jobs->pool, &jobs->post);
        jobs->is_pooled = jobs->post.line >= 0;
        jobs->segment = (struct segment_choice){jobs->post.task.segment, jobs->is_pooled};
    }
    return !error && jobs_is_scout(jobs) ? become_scout(jobs) : error;
}

bool jobs_is_scout(const struct jobs *jobs)
{
    return jobs && jobs->segment.is_given;
}

static struct error *write_part(void *destination, const void *data, size_t size)
{
    return destination_write(destination, data, size);
}

static struct error *create_part(struct jobs *jobs)
{
    struct reader *reader = handover_reader(jobs->replay);
    struct part_label label;
    struct error *error = part_label_make(reader, jobs->analyzer, jobs->segment.number, &label);
    if (error) {
        return error;
    }
    return jobs->is_pooled
               ? part_writer_create(reader, &label, post_write, &jobs->post, &jobs->writer)
               : part_writer_create(reader, &label, write_part, &jobs->destination, &jobs->writer);
}

/* The merge itself replays those that it uses only in part, and the first while a pool starts. */
static struct error *find_range(struct jobs *jobs, struct optional_target from,
                                struct replay_target at)
{
    struct replay_target start = {.kind = TARGET_START};
    struct segment_range *range = &jobs->range;
    range->first = reader_recording(handover_reader(jobs->replay))->first_segment;
    struct error *error = replay_find_segment(jobs->replay, at, &range->end);
    range->end += at.kind == TARGET_END;
    if (!error && (from.is_given || jobs->pool)) {
        error =
            replay_find_segment(jobs->replay, from.is_given ? from.target : start, &range->first);
        range->first++;
    }
    range->end = max_u64(range->first, range->end);
    return error;
}

struct error *jobs_open(struct jobs *jobs, struct replay *replay, struct optional_target from,
                        struct replay_target at)
{
    if (!jobs) {
        return NULL;
    }
    jobs->replay = replay;
    if (jobs_is_scout(jobs)) {
        return create_part(jobs);
    }
    const struct recording *recording = reader_recording(handover_reader(replay));
    if (jobs->pool && recording->first_segment == recording->last_segment) {
        output_note("the recording has one segment, so one job replays it; see record --segment");
    }
    struct error *error = find_range(jobs, from, at);
    const struct path_list *paths = &jobs->settings->merged;
    return error || jobs->pool ? error
                               : given_parts_open(handover_reader(replay), jobs->analyzer, paths,
                                                  jobs->range, &jobs->given);
}

static struct error *supply(void *context, uint64_t segment, struct part_reader **part)
{
    struct jobs *jobs = context;
    if (segment < jobs->range.first || segment >= jobs->range.end) {
        return NULL;
    }
    if (jobs->given) {
        *part = given_parts_take(jobs->given, segment);
        return NULL;
    }
    return pool_take(jobs->pool, handover_reader(jobs->replay), jobs->analyzer, segment, part);
}

static _Noreturn void exit_scout(const struct jobs *jobs, const struct error *error)
{
    stop_release();
    if (error && jobs->is_pooled) {
        dprintf(jobs->real_stderr, "recount: %s\n", error->message);
    } else if (error) {
        output_note("%s", error->message);
    }
    /* The analyzer is left as it is, in the middle of its run. */
    _exit(error ? (int)error->kind : EXIT_SUCCESS);
}

static void begin_next_part(void *context)
{
    struct jobs *jobs = context;
    struct error *error = error_first(stop_check(), replay_finish_part(jobs->replay));
    if (error) {
        exit_scout(jobs, error);
    }
    part_writer_close(jobs->writer);
    if (!post_take_task(&jobs->post)) {
        _exit(EXIT_FAILURE);
    }
    jobs->segment.number = jobs->post.task.segment;
    /* As with its first segment, the merge will meet a fault of the recording itself. */
    error = create_part(jobs) ?: jobs_begin(jobs);
    if (error) {
        _exit(EXIT_FAILURE);
    }
}

struct error *jobs_begin(struct jobs *jobs)
{
    if (!jobs) {
        return NULL;
    }
    if (jobs_is_scout(jobs)) {
        return replay_begin_part(jobs->replay, jobs->segment.number, jobs->writer,
                                 jobs->is_pooled ? begin_next_part : NULL, jobs);
    }
    replay_merge_parts(jobs->replay, supply, jobs);
    return jobs->pool ? pool_order(jobs->pool, jobs->range) : NULL;
}

/* A part is kept where the recording or the guest is at fault, since the merge must find that too.
 */
static _Noreturn void end_scout(struct jobs *jobs, const struct error *ending)
{
    struct error *failure = error_first(stop_check(), replay_finish_part(jobs->replay));
    failure = destination_finish(&jobs->destination, failure);
    exit_scout(jobs, failure ?: jobs->is_pooled ? NULL : ending);
}

void jobs_end(struct jobs *jobs, const struct error *ending)
{
    if (jobs_is_scout(jobs)) {
        end_scout(jobs, ending);
    }
    if (jobs && jobs->settings->shows_statistics) {
        struct merge_statistics statistics = replay_merge_statistics(jobs->replay);
        output_note("%" PRIu64 " parts cover %" PRIu64 " branches, and the merge replayed %" PRIu64
                    " of those",
                    statistics.parts, statistics.branches, statistics.replayed_branches);
    }
}

void jobs_close(struct jobs *jobs)
{
    if (!jobs) {
        return;
    }
    pool_close(jobs->pool);
    given_parts_close(jobs->given);
    part_writer_close(jobs->writer);
    error_free(destination_finish(&jobs->destination, error_new(ERROR_FAILED, "unfinished")));
    free(jobs->settings->merged.items);
    free(jobs);
}
