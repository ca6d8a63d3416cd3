#include "analyzers/diffusion/suggestions.h"

#include "base/buffer.h"

#include <ctype.h>
#include <string.h>

/* Two slips of the fingers, in a name that is long enough to be recognised after them. */
#define MAX_EDITS 2
#define LETTERS_PER_EDIT 3
#define UNLIKE SIZE_MAX

/* Whether `edits` insertions, deletions, changes or swaps make `a` into `b`, case apart. */
static bool is_within(const char *a, const char *b, size_t edits)
{
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b)) {
        a++;
        b++;
    }
    if (!*a || !*b) {
        return strlen(a) + strlen(b) <= edits;
    }
    return edits > 0 && (is_within(a + 1, b + 1, edits - 1) || is_within(a + 1, b, edits - 1) ||
                         is_within(a, b + 1, edits - 1) ||
                         (a[0] == b[1] && a[1] == b[0] && is_within(a + 2, b + 2, edits - 1)));
}

/* Slips in the whole path rank first, then the name elsewhere, then a name that was cut short. */
static size_t distance(const char *wanted, const char *path)
{
    const char *name = basename(wanted);
    size_t allowed = min_u64(MAX_EDITS, strlen(name) / LETTERS_PER_EDIT);
    for (size_t edits = 0; edits <= allowed; edits++) {
        if (is_within(wanted, path, edits)) {
            return edits;
        }
    }
    if (is_within(name, basename(path), 0)) {
        return MAX_EDITS + 1;
    }
    if (allowed > 0 && strncmp(wanted, path, strlen(wanted)) == 0 &&
        !strchr(path + strlen(wanted), '/')) {
        return MAX_EDITS + 2;
    }
    return allowed == MAX_EDITS && is_within(name, basename(path), 1) ? MAX_EDITS + 3 : UNLIKE;
}

static bool is_better(struct suggestion a, struct suggestion b)
{
    return a.distance != b.distance ? a.distance < b.distance : strcmp(a.path, b.path) < 0;
}

void suggestions_offer(struct suggestions *suggestions, const char *path)
{
    struct suggestion offer = {path, distance(suggestions->wanted, path)};
    if (offer.distance == UNLIKE) {
        return;
    }
    size_t place = suggestions->count;
    for (; place > 0 && is_better(offer, suggestions->best[place - 1]); place--) {
        suggestions->best[place] = suggestions->best[place - 1];
    }
    suggestions->best[place] = offer;
    suggestions->count = min_u64(suggestions->count + 1, MAX_SUGGESTIONS);
}

char *suggestions_text(const struct suggestions *suggestions)
{
    struct buffer text = {0};
    for (size_t i = 0; i < suggestions->count; i++) {
        bool is_last = i + 1 == suggestions->count;
        const char *separator = is_last ? " or " : ", ";
        buffer_append_format(&text, "%s%s%s", i == 0 ? "; did you mean " : separator,
                             suggestions->best[i].path, is_last ? "?" : "");
    }
    return buffer_take_string(&text);
}
