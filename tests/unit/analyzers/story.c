#include "story.h"

#include "base/buffer.h"

#include <ctype.h>
#include <stdlib.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

void story_tell(struct story *story, struct guest_event event)
{
    event.occasion.position.branches = ++story->event_count;
    struct event_sink sink = store_sink(story->store);
    sink.handle(sink.context, &event);
}

void story_name(struct story *story, char file, const char *path, bool is_new)
{
    story_tell(story, (struct guest_event){
                          .type = EVENT_NAME, .object = file, .path = path, .is_new = is_new});
}

struct story story_begin(const char *objects)
{
    struct story story = {.store = store_create()};
    for (const char *letter = objects; *letter; letter++) {
        struct object_facts facts = {.kind = isupper(*letter) ? OBJECT_PROCESS : OBJECT_FILE};
        story_tell(&story, (struct guest_event){
                               .type = EVENT_DESCRIBE, .object = *letter, .facts = &facts});
        if (facts.kind == OBJECT_FILE) {
            story_name(&story, *letter, (const char[]){'/', *letter, 0}, false);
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

static void write_finding(void *context, const struct finding *finding)
{
    static const char *const names[] = {"add", "flow", "rename", "remove", "gap"};
    struct buffer *text = context;
    buffer_append_format(text, "%s%s %c", text->size ? ", " : "", names[finding->type],
                         finding->object ? (char)finding->object->id : '*');
    if (finding->from) {
        buffer_append_format(text, "<%c", (char)finding->from->id);
    }
}

void story_expect(struct story *story, const char *secret, const char *expected)
{
    assert_null(store_finish(story->store));
    struct buffer text = {0};
    struct propagation *propagation =
        propagation_create((struct finding_sink){write_finding, &text});
    struct error *error = diffusion_trace(story->store, POSITION_END, &secret, 1, propagation);
    if (error) {
        buffer_append_format(&text, "%s", error->message);
    }
    char *findings = buffer_take_string(&text);
    assert_string_equal(findings, expected);
    free(findings);
    error_free(error);
    propagation_destroy(propagation);
    store_close(story->store);
}
