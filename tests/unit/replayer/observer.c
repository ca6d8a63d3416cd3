#include "observer.h"

#include <inttypes.h>
#include <xxhash.h>

#define SHORT_DELAY 8
#define USUAL_TAIL_SIZE 8

static void have_whim(struct observer *observer, bool may_change_audit);

static uint64_t roll(struct observer *observer, uint64_t sides)
{
    return next_random(&observer->dice) % sides;
}

static void note_moment(struct observer *observer, const char *event)
{
    struct position position = replay_position(observer->replay);
    buffer_append_format(&observer->diary, "\n%s at %" PRIu64 "+%" PRIu64 ", %" PRIu64 " ns", event,
                         position.branches, position.steps, replay_elapsed(observer->replay));
}

static void note_content(struct observer *observer, gpa_t address)
{
    uint64_t words[16] = {0};
    assert_true(replay_read_physical(observer->replay, page_start(address), words, sizeof(words)));
    uint64_t sum = 0;
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        sum += words[i];
    }
    buffer_append_format(&observer->diary, ", %" PRIx64 " has %" PRIx64, address, sum);
}

/* Reads the last bytes of the stack's page. */
static void note_tail(struct observer *observer, size_t size)
{
    struct guest_registers registers;
    replay_get_registers(observer->replay, &registers);
    gva_t end = page_start(registers.gpr[RSP]) + GUEST_PAGE_SIZE;
    const uint8_t *bytes = replay_peek(observer->replay, registers.cr3, end - size);
    if (bytes) {
        buffer_append_format(&observer->diary, ", tail %" PRIx64, XXH3_64bits(bytes, size));
    }
}

static void note(struct observer *observer, const char *event, bool may_change_audit)
{
    struct guest_registers registers;
    replay_get_registers(observer->replay, &registers);
    gpa_t physical = 0;
    bool is_mapped = replay_translate(observer->replay, registers.cr3, registers.rip, &physical);
    note_moment(observer, event);
    buffer_append_format(&observer->diary, ", ring %u, rip %" PRIx64, registers.cpl, registers.rip);
    if (is_mapped) {
        note_content(observer, physical);
    }
    note_tail(observer, USUAL_TAIL_SIZE);
    if (observer->events_per_whim && roll(observer, observer->events_per_whim) == 0) {
        have_whim(observer, may_change_audit);
    }
}

static void on_privilege(void *observer)
{
    note(observer, "privilege", true);
}

static void on_instruction(void *observer)
{
    note(observer, "instruction", true);
}

static void on_count(void *observer)
{
    note(observer, "count", false);
    have_whim(observer, true);
}

static void on_reboot(void *observer)
{
    note(observer, "reboot", true);
}

static void on_leap(void *observer)
{
    note(observer, "leap", false);
}

static void on_console(void *observer, const uint8_t *bytes, size_t size)
{
    (void)bytes;
    (void)size;
    note_moment(observer, "console");
}

static void on_audit(void *observer, const struct audit_event *event)
{
    static const char *const names[] = {
        [AUDIT_NEW_CODE] = "code", [AUDIT_STORE] = "store", [AUDIT_ENTRY] = "entry"};
    note(observer, names[event->kind], false);
    if (event->kind != AUDIT_ENTRY) {
        note_content(observer,
                     event->kind == AUDIT_STORE ? event->store.physical : event->code.physical);
    }
}

/* Removes the hook if there is one, and otherwise returns true. */
static bool toggles_on(struct observer *observer, struct hook **hook)
{
    struct hook *present = *hook;
    if (present) {
        hook_remove(observer->replay, present);
        *hook = NULL;
    }
    return !present;
}

static void toggle_instruction(struct observer *observer, size_t place)
{
    if (toggles_on(observer, &observer->instructions[place])) {
        observer->instructions[place] = hook_instruction(
            observer->replay, observer->habitat->instructions[place], on_instruction, observer);
    }
}

static void have_whim(struct observer *observer, bool may_change_audit)
{
    struct replay *replay = observer->replay;
    size_t place = roll(observer, OBSERVER_PLACES);
    switch (roll(observer, 6)) {
    case 0:
        toggle_instruction(observer, place);
        break;
    case 1:
        hook_mark_frame(replay, observer->habitat->frames[place], roll(observer, 2));
        break;
    case 2:
        note_tail(observer, 1 + place * GUEST_PAGE_SIZE / OBSERVER_PLACES);
        note_content(observer, observer->habitat->frames[place]);
        break;
    case 3:
        if (toggles_on(observer, &observer->privilege)) {
            observer->privilege = hook_privilege(replay, on_privilege, observer);
        }
        break;
    case 4:
        if (may_change_audit && (toggles_on(observer, &observer->audit) || roll(observer, 4))) {
            observer->audit = hook_audit(replay, on_audit, observer);
        }
        break;
    default:
        hook_branch_count(replay,
                          replay_position(replay).branches + 1 + roll(observer, SHORT_DELAY),
                          on_count, observer);
    }
}

void observer_attach(struct observer *observer, struct replay *replay)
{
    bool is_fickle = observer->events_per_whim;
    observer->replay = replay;
    replay_set_console(replay, on_console, observer);
    hook_reboot(replay, on_reboot, observer);
    if (!is_fickle || roll(observer, 2)) {
        hook_leap(replay, on_leap, observer);
    }
    if (!is_fickle || roll(observer, 4)) {
        observer->privilege = hook_privilege(replay, on_privilege, observer);
    }
    if (!is_fickle || roll(observer, 4)) {
        observer->audit = hook_audit(replay, on_audit, observer);
    }
    for (size_t i = 0; i < OBSERVER_PLACES; i++) {
        if (is_fickle && roll(observer, 4) == 0) {
            hook_mark_frame(replay, observer->habitat->frames[i], true);
        }
        if (!is_fickle || i > 0 || roll(observer, 4)) {
            toggle_instruction(observer, i);
        }
    }
}
