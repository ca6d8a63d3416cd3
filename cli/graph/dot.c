#include "analyzers/map.h"
#include "base/alloc.h"
#include "base/buffer.h"
#include "base/escape.h"
#include "cli/graph/fold.h"
#include "cli/graph/graph.h"
#include "cli/position.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In characters. Graphviz refuses long strings, and nobody could read a box that wide. */
#define LINE_LENGTH 48
#define MAX_LINES 8
#define MAX_OPERATIONS 3

#define ROOT_COLOURS "color=\"#6d28d9\", fillcolor=\"#f1eaff\""
#define EXTERNAL_COLOURS "color=\"#b91c1c\", fillcolor=\"#fdeaea\""
#define GAP_COLOURS "color=\"#8a5200\", fillcolor=\"#fff3d6\""

enum arrow_kind {
    ARROW_FLOW,
    ARROW_STOPPED,
    ARROW_GAP,
};

/*
 * All flows between two boxes, or all gaps or stopped flows of one. A box goes by the ID of an
 * object in it.
 */
struct arrow {
    enum arrow_kind kind;
    object_id from;
    object_id to;
    const struct finding *first;
    size_t count;
    const char *operations[MAX_OPERATIONS + 1];
};

struct drawing {
    const struct answer *answer;
    struct folding folding;
    struct buffer out;
};

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

/* Adds escaped text to a label, where Graphviz would expand \N and the like, and HTML entities. */
static void append_line(struct buffer *out, const char *text)
{
    for (size_t length = 0; *text; text++) {
        if (starts_character(*text) && length++ > 0 && length % LINE_LENGTH == 1) {
            if (length > (size_t)LINE_LENGTH * MAX_LINES) {
                buffer_append_format(out, "…");
                break;
            }
            buffer_append_format(out, "\\n");
        }
        if (*text == '&') {
            buffer_append_format(out, "&amp;");
        } else {
            buffer_append_format(out, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
        }
    }
    buffer_append_format(out, "\\n");
}

static void append_raw_line(struct buffer *out, const char *prefix, const char *text)
{
    char *escaped = escape_for_terminal(text);
    buffer_append_format(out, "%s", prefix);
    append_line(out, escaped);
    free(escaped);
}

/* Like append_raw_line(), but a line ends between words where it can. */
static void append_sentence(struct buffer *out, const char *text)
{
    char *escaped = escape_for_terminal(text);
    char *line = escaped;
    while (strlen(line) > LINE_LENGTH) {
        char *space = memrchr(line, ' ', LINE_LENGTH + 1);
        space = space ? space : strchr(line, ' ');
        if (!space) {
            break;
        }
        *space = '\0';
        append_line(out, line);
        line = space + 1;
    }
    append_line(out, line);
    free(escaped);
}

static void append_labels(struct drawing *drawing, label_set labels)
{
    const struct answer *answer = drawing->answer;
    if (answer->label_count < 2 || !labels) {
        return;
    }
    struct buffer names = {0};
    for (; labels; labels &= labels - 1) {
        buffer_append_format(&names, "%s%s", names.size ? ", " : "",
                             answer->labels[first_label(labels)]);
    }
    char *text = buffer_take_string(&names);
    append_raw_line(&drawing->out, "labels: ", text);
    free(text);
}

/* What all the objects of a box come to. */
struct contents {
    label_set labels;
    uint64_t bytes;
    bool is_there;
    bool is_shown;
};

static const struct holder *box_of(const struct drawing *drawing, const struct holder *holder)
{
    const struct fold *fold = drawing->folding.fold_of[holder->index];
    return fold ? fold->example : holder;
}

static void append_box_label(struct drawing *drawing, const struct holder *holder,
                             const struct contents *contents)
{
    struct buffer *out = &drawing->out;
    const struct fold *fold = drawing->folding.fold_of[holder->index];
    struct caption own = caption_of(holder->latest);
    const struct caption *caption = fold ? &fold->caption : &own;
    append_line(out, caption->title);
    if (fold) {
        buffer_append_format(out, "%zu ", fold->size);
    }
    append_line(out, caption->detail);
    caption_free(&own);
    append_labels(drawing, contents->labels);
    if (holder_leads_outside(drawing->answer, holder)) {
        buffer_append_format(out, "%" PRIu64 " bytes %s the machine\\n", contents->bytes,
                             drawing->answer->direction == QUESTION_FORWARDS ? "left" : "entered");
    }
}

static void draw_box(struct drawing *drawing, const struct holder *holder,
                     const struct contents *contents)
{
    struct buffer *out = &drawing->out;
    const struct object_facts *facts = &holder->latest->facts;
    buffer_append_format(out, "  n%" PRIu64 " [label=\"", holder->id);
    append_box_label(drawing, holder, contents);
    buffer_append_format(out, "\", style=\"filled%s%s\"",
                         facts->kind == OBJECT_PROCESS ? ",rounded" : "",
                         contents->is_there ? "" : ",dashed");
    if (graph_is_root(holder)) {
        buffer_append_format(out, ", " ROOT_COLOURS);
    } else if (holder_leads_outside(drawing->answer, holder)) {
        buffer_append_format(out, ", " EXTERNAL_COLOURS);
    }
    buffer_append_format(out, "%s%s];\n",
                         drawing->folding.fold_of[holder->index] ? ", peripheries=2" : "",
                         contents->is_shown ? "" : ", fontcolor=gray45");
}

static void draw_machine(struct drawing *drawing, size_t index, const struct contents *contents)
{
    const struct answer *answer = drawing->answer;
    bool is_framed = answer->machine_count > 1;
    if (is_framed) {
        buffer_append_format(&drawing->out, "  subgraph cluster_%zu {\n  label=\"", index);
        append_raw_line(&drawing->out, "", answer->machines[index]->name);
        buffer_append_format(&drawing->out, "\";\n");
    }
    for (size_t i = 0; i < answer->object_count; i++) {
        const struct holder *holder = answer->objects[i];
        if (holder->machine == answer->machines[index] && box_of(drawing, holder) == holder) {
            draw_box(drawing, holder, &contents[i]);
        }
    }
    if (is_framed) {
        buffer_append_format(&drawing->out, "  }\n");
    }
}

static void draw_boxes(struct drawing *drawing)
{
    const struct answer *answer = drawing->answer;
    struct contents *contents = alloc_zeroed(answer->object_count * sizeof(*contents));
    for (size_t i = 0; i < answer->object_count; i++) {
        const struct holder *holder = answer->objects[i];
        struct contents *box = &contents[box_of(drawing, holder)->index];
        box->labels |= holder->labels;
        box->bytes += holder->bytes;
        box->is_there |= !holder->is_destroyed;
        box->is_shown |= holder->is_shown;
    }
    for (size_t i = 0; i < answer->machine_count; i++) {
        draw_machine(drawing, i, contents);
    }
    free(contents);
}

/* Returns false for a finding that is not drawn. */
static bool arrow_for(const struct drawing *drawing, const struct finding *finding,
                      struct arrow *arrow)
{
    *arrow = (struct arrow){.first = finding};
    if (finding->type == FINDING_GAP || finding->type == FINDING_DECLASSIFY) {
        arrow->kind = finding->type == FINDING_GAP ? ARROW_GAP : ARROW_STOPPED;
        arrow->from = finding->object ? box_of(drawing, finding->object)->id : NO_OBJECT;
        return true;
    }
    if (!finding->from || !finding->to) {
        return false;
    }
    arrow->kind = ARROW_FLOW;
    arrow->from = box_of(drawing, finding->from)->id;
    arrow->to = box_of(drawing, finding->to)->id;
    return true;
}

static void count_operation(struct arrow *arrow, const char *via)
{
    arrow->count++;
    for (size_t i = 0; i < ARRAY_SIZE(arrow->operations); i++) {
        if (!arrow->operations[i] || strcmp(arrow->operations[i], via) == 0) {
            arrow->operations[i] = via;
            return;
        }
    }
}

static void append_operations(struct buffer *out, const struct arrow *arrow)
{
    for (size_t i = 0; i < ARRAY_SIZE(arrow->operations) && arrow->operations[i]; i++) {
        append_raw_line(out, " ", i < MAX_OPERATIONS ? arrow->operations[i] : "…");
    }
    if (arrow->count > 1) {
        buffer_append_format(out, " ×%zu, first", arrow->count);
    }
    buffer_append_format(out, " at %s\\n", position_text(arrow->first->occasion.position).text);
}

static void draw_flow(struct buffer *out, const struct arrow *arrow)
{
    buffer_append_format(out, "  n%" PRIu64 " -> n%" PRIu64 " [label=\"", arrow->from, arrow->to);
    append_operations(out, arrow);
    buffer_append_format(out, "\"];\n");
}

/* What was not followed has no other end, and is pinned to its box. */
static void draw_note(struct buffer *out, const struct arrow *arrow)
{
    bool is_gap = arrow->kind == ARROW_GAP;
    const char *name = is_gap ? "gap" : "declassified";
    buffer_append_format(out, "  %s%" PRIu64 " [shape=note, %slabel=\"%s%s\\n", name, arrow->from,
                         is_gap ? GAP_COLOURS ", " : "", name,
                         arrow->from == NO_OBJECT ? ": any data may have moved" : "");
    append_operations(out, arrow);
    buffer_append_format(out, "\"];\n");
    if (arrow->from != NO_OBJECT) {
        buffer_append_format(out, "  n%" PRIu64 " -> %s%" PRIu64 " [style=dotted, dir=none];\n",
                             arrow->from, name, arrow->from);
    }
}

static int compare_arrows(const void *left, const void *right)
{
    size_t a = (*(const struct arrow *const *)left)->first->index;
    size_t b = (*(const struct arrow *const *)right)->first->index;
    return (a > b) - (a < b);
}

static void draw_arrows(struct drawing *drawing)
{
    struct map by_ends = {0};
    for (size_t i = 0; i < drawing->answer->finding_count; i++) {
        struct arrow wanted;
        if (!arrow_for(drawing, drawing->answer->findings[i], &wanted)) {
            continue;
        }
        const uint64_t key[] = {wanted.kind, wanted.from, wanted.to};
        struct arrow *arrow = map_get(&by_ends, key, sizeof(key));
        if (!arrow) {
            arrow = alloc_copy(&wanted, sizeof(wanted));
            map_put(&by_ends, key, sizeof(key), arrow);
        }
        count_operation(arrow, caption_operation(wanted.first));
    }
    void **arrows = map_values(&by_ends);
    qsort(arrows, by_ends.count, sizeof(*arrows), compare_arrows);
    for (size_t i = 0; i < by_ends.count; i++) {
        const struct arrow *arrow = arrows[i];
        if (arrow->kind == ARROW_FLOW) {
            draw_flow(&drawing->out, arrow);
        } else {
            draw_note(&drawing->out, arrow);
        }
    }
    free(arrows);
    map_free(&by_ends, free);
}

static void draw_heading(struct drawing *drawing, const char *ending)
{
    const struct answer *answer = drawing->answer;
    struct buffer *out = &drawing->out;
    buffer_append_format(out, "  graph [fontname=Helvetica, fontsize=12, labelloc=t, ranksep=0.25, "
                              "color=gray60, label=\"");
    buffer_append_format(out, "Where the data could have %s\\n",
                         answer->direction == QUESTION_FORWARDS ? "gone" : "come from");
    if (answer->is_filtered) {
        append_line(out, "Filters left some findings out");
    }
    if (answer->other_gap_count > 0) {
        buffer_append_format(out, "Gaps of other processes: %zu\\n", answer->other_gap_count);
    }
    size_t doubts = answer_count_doubts(answer);
    if (doubts > 0) {
        buffer_append_format(out, "Sockets that could not be joined: %zu\\n", doubts);
    }
    if (ending) {
        append_line(out, "The trace stops early:");
        append_sentence(out, ending);
    }
    buffer_append_format(out, "\"];\n"
                              "  node [fontname=Helvetica, fontsize=11, shape=box, style=filled, "
                              "color=gray40, fillcolor=white];\n"
                              "  edge [fontname=Helvetica, fontsize=9, color=gray40];\n");
}

static char *draw(const struct answer *answer, const char *ending)
{
    struct drawing drawing = {.answer = answer, .folding = folding_make(answer)};
    buffer_append_format(&drawing.out, "digraph trace {\n");
    draw_heading(&drawing, ending);
    draw_boxes(&drawing);
    draw_arrows(&drawing);
    buffer_append_format(&drawing.out, "}\n");
    folding_free(&drawing.folding);
    return buffer_take_string(&drawing.out);
}

void graph_print_dot(const struct answer *answer, const char *ending)
{
    char *dot = draw(answer, ending);
    fputs(dot, stdout);
    free(dot);
}

struct error *graph_print_svg(const struct answer *answer, const char *ending,
                              struct graphviz *graphviz)
{
    char *dot = draw(answer, ending);
    struct error *error = graphviz_print_svg(graphviz, dot);
    free(dot);
    return error;
}
