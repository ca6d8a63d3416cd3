/* The moves and questions that both directions are made of. */
#include "replayer/gdb/motion.h"

#include "machine/cpu/x86.h"
#include "replayer/checkpoints.h"

#define REX_W 0x48
#define OPCODE_IRET 0xcf

struct guest_registers motion_registers(const struct control *control)
{
    struct guest_registers registers;
    replay_get_registers(control->replay, &registers);
    return registers;
}

struct sighting motion_here(const struct control *control, enum sighting_kind kind)
{
    return (struct sighting){kind, .position = replay_position(control->replay)};
}

void motion_see(struct control *control, struct sighting sighting)
{
    if (control->attention == KEEP_LAST) {
        control->sighting = sighting;
    } else if (control->attention == STOP_AT_FIRST && control->sighting.kind == SEEN_NOTHING) {
        control->sighting = sighting;
        replay_stop(control->replay, NULL);
    }
}

static struct replay_target target_at(struct position position)
{
    return (struct replay_target){.kind = TARGET_POSITION, .position = position};
}

struct sighting motion_run(struct control *control, struct position limit, enum attention attention)
{
    control->sighting = motion_here(control, SEEN_NOTHING);
    control->attention = attention;
    control->may_be_interrupted = true;
    control->was_interrupted = false;
    error_free(control->failure);
    control->failure = replay_run(control->replay, target_at(limit));
    control->may_be_interrupted = false;
    control->attention = IGNORE_ALL;

    bool is_stopped = attention == STOP_AT_FIRST && control->sighting.kind != SEEN_NOTHING;
    if (is_stopped || !position_before(replay_position(control->replay), limit)) {
        return control->sighting;
    }
    bool has_ended = control->failure || replay_is_complete(control->replay);
    return motion_here(control, has_ended ? SEEN_END : SEEN_INTERRUPTION);
}

/* These fail only where the replay ends, and the next run forwards reports that. */
void motion_seek(struct control *control, struct position position)
{
    error_free(replay_seek(control->replay, target_at(position)));
}

void motion_step_back(struct control *control)
{
    error_free(replay_step_back(control->replay));
}

uint32_t motion_visible_thread(const struct control *control)
{
    /* The CPU marks a retry with RF, which keeps its own breakpoints from firing twice too. */
    if (replay_interrupt_is_due(control->replay) || (motion_registers(control).rflags & FLAG_RF)) {
        return 0;
    }
    return control_running_thread(control);
}

bool motion_lacks_thread(const struct control *control, uint32_t thread)
{
    uint32_t chosen = control_choose_thread(control, thread);
    return chosen && chosen != thread;
}

/* Each task has its own kernel stack, but processes can have their stacks at one address. */
bool motion_is_at(const struct place *place)
{
    const struct guest_registers *there = &place->registers;
    struct guest_registers here = motion_registers(place->control);
    return here.rip == there->rip && here.gpr[RSP] == there->gpr[RSP] && here.cpl == there->cpl &&
           (here.cpl != USER_PRIVILEGE || page_start(here.cr3) == page_start(there->cr3));
}

bool motion_is_at_iret(const struct control *control)
{
    struct guest_registers registers = motion_registers(control);
    uint8_t code[2];
    return replay_read_virtual(control->replay, registers.cr3, registers.rip, code, sizeof(code)) &&
           code[0] == REX_W && code[1] == OPCODE_IRET && !replay_interrupt_is_due(control->replay);
}

void motion_visit(struct control *control, struct position position)
{
    control->visited[control->visited_count++ % VISITED_CAPACITY] = position;
}

bool motion_has_visited(const struct control *control, struct position position)
{
    for (size_t i = 0; i < min_u64(control->visited_count, VISITED_CAPACITY); i++) {
        if (position_equal(control->visited[i], position)) {
            return true;
        }
    }
    return false;
}
