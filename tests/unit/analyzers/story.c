#include "story.h"

#include "base/alloc.h"
#include "base/buffer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define MAX_SUBJECTS 16

void story_tell(struct story *story, struct guest_event event)
{
    event.occasion.position.branches = ++story->event_count;
    event.occasion.time = story->time;
    struct event_sink sink = store_sink(story->store);
    sink.handle(sink.context, &event);
}

void story_name(struct story *story, char file, const char *path, bool is_new)
{
    story_tell(story, (struct guest_event){
                          .type = EVENT_NAME, .object = file, .path = path, .is_new = is_new});
}

void story_describe(struct story *story, char object, struct object_facts facts, const char *path)
{
    story_tell(story, (struct guest_event){
                          .type = EVENT_DESCRIBE, .object = object, .facts = &facts, .path = path});
}

struct story story_begin(const char *objects)
{
    struct story story = {.store = store_create(), .until = POSITION_END};
    for (const char *letter = objects; *letter; letter++) {
        struct object_facts facts = {.kind = isupper(*letter) ? OBJECT_PROCESS : OBJECT_FILE};
        const char path[] = {'/', *letter, 0};
        story_describe(&story, *letter, facts, facts.kind == OBJECT_FILE ? path : NULL);
        if (facts.kind == OBJECT_FILE) {
            story_name(&story, *letter, path, false);
        }
    }
    return story;
}

flow_id story_open(struct story *story, enum event_type type, char source, char destination)
{
    flow_id flow = story->event_count;
    story_tell(story, (struct guest_event){
                          .type = type, .flow = flow, .source = source, .object = destination});
    return flow;
}

void story_end_flow(struct story *story, enum event_type type, flow_id flow)
{
    story_tell(story, (struct guest_event){.type = type, .flow = flow});
}

void story_move(struct story *story, char source, char destination)
{
    story_end_flow(story, EVENT_COMPLETE, story_open(story, EVENT_TRANSFER, source, destination));
}

struct error *story_ask(struct story *story, enum question_direction direction,
                        const char *subjects, struct answer **answer)
{
    struct subject parsed[MAX_SUBJECTS];
    struct subject declassifier;
    struct question question = {.direction = direction, .subjects = parsed};
    char *words = alloc_string(subjects);
    for (char *rest = words; rest;) {
        assert_true(question.subject_count < MAX_SUBJECTS);
        assert_null(subject_parse(strsep(&rest, " "), &parsed[question.subject_count++]));
    }
    if (story->declassifier) {
        assert_null(subject_parse(story->declassifier, &declassifier));
        question.declassifiers = &declassifier;
        question.declassifier_count = 1;
    }
    if (!story->is_finished) {
        assert_null(store_finish(story->store));
        story->is_finished = true;
    }
    struct question_source source = {story->store, "story", story->until};
    struct error *error = diffusion_ask(&question, &source, 1, answer);
    free(words);
    return error;
}

static void write_finding(struct buffer *text, const struct answer *answer,
                          const struct finding *finding)
{
    buffer_append_format(text, "%s%s %c", text->size ? ", " : "", finding_name(finding->type),
                         finding->object ? (char)finding->object->id : '*');
    if (finding->from && finding->to) {
        bool is_source = finding->object == finding->from;
        buffer_append_format(text, "%c%c", is_source ? '>' : '<',
                             (char)(is_source ? finding->to : finding->from)->id);
    }
    for (size_t i = 0; answer->label_count > 1 && i < answer->label_count; i++) {
        if (finding->labels & label_bit(i)) {
            buffer_append_format(text, " %s", answer->labels[i]);
        }
    }
}

static void expect(struct story *story, enum question_direction direction, const char *subjects,
                   const char *expected)
{
    struct buffer text = {0};
    struct answer *answer;
    struct error *error = story_ask(story, direction, subjects, &answer);
    if (error) {
        buffer_append_format(&text, "%s", error->message);
    }
    for (size_t i = 0; !error && i < answer->finding_count; i++) {
        write_finding(&text, answer, answer->findings[i]);
    }
    char *findings = buffer_take_string(&text);
    assert_string_equal(findings, expected);
    free(findings);
    error_free(error);
    answer_destroy(answer);
    store_close(story->store);
}

void story_expect(struct story *story, const char *secrets, const char *expected)
{
    expect(story, QUESTION_FORWARDS, secrets, expected);
}

void story_expect_origins(struct story *story, const char *targets, const char *expected)
{
    expect(story, QUESTION_BACKWARDS, targets, expected);
}
