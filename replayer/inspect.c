/* Reading the guest. A merge answers from its part where it can, and a scout keeps the answers. */
#include "replayer/state.h"

#include "proto/joins.h"
#include "replayer/merge.h"
#include "replayer/part_items.h"
#include "replayer/scout.h"

#include <string.h>

struct position replay_position(const struct replay *replay)
{
    return replay->stop ? replay->stop->position : machine_position(replay->machine);
}

struct position replay_start_position(const struct replay *replay)
{
    return replay->start.position;
}

uint64_t replay_start_elapsed(const struct replay *replay)
{
    return replay->start.elapsed;
}

struct position replay_boot_position(const struct replay *replay)
{
    return replay->stop ? replay->stop->boot : machine_boot_position(replay->machine);
}

/* The clock's prediction is of no use here: it can overshoot, and later be taken back. */
uint64_t replay_elapsed(const struct replay *replay)
{
    return replay->stop ? replay->stop->elapsed : max_u64(replay->clock.floor, replay->mark_time);
}

uint64_t replay_time(const struct replay *replay)
{
    return joins_wall_time(replay->recording->start, replay_position(replay),
                           replay_elapsed(replay));
}

void replay_get_registers(const struct replay *replay, struct guest_registers *registers)
{
    if (replay->stop) {
        *registers = replay->stop->registers;
    } else {
        cpu_get_registers(machine_cpu(replay->machine), registers);
    }
}

void replay_get_other_registers(const struct replay *replay,
                                struct guest_other_registers *registers)
{
    if (merge_recall_range(replay, PLACE_OTHER_REGISTERS, 0, 0, registers, sizeof(*registers))) {
        return;
    }
    cpu_get_other_registers(machine_cpu(replay->machine), registers);
    if (scout_is_at_stop(replay->scout)) {
        uint8_t page[GUEST_PAGE_SIZE] = {0};
        memcpy(page, registers, sizeof(*registers));
        scout_note_page(replay->scout, (struct place){.kind = PLACE_OTHER_REGISTERS}, page);
    }
}

bool replay_interrupt_is_due(const struct replay *replay)
{
    merge_catch_up(replay);
    return cpu_interrupt_is_due(machine_cpu(replay->machine));
}

size_t replay_ram_ranges(const struct replay *replay,
                         struct ram_range ranges[REPLAY_MAX_RAM_RANGES])
{
    uint64_t size = machine_ram(replay->machine)->size;
    ranges[0] = (struct ram_range){0, min_u64(size, RAM_HOLE_START)};
    ranges[1] = (struct ram_range){RAM_HOLE_END, size - ranges[0].size};
    return ranges[1].size > 0 ? 2 : 1;
}

bool replay_read_physical(const struct replay *replay, gpa_t address, void *data, size_t size)
{
    if (merge_recall_range(replay, PLACE_PHYSICAL, 0, address, data, size)) {
        return true;
    }
    const uint8_t *bytes = ram_at(machine_ram(replay->machine), address, size);
    if (bytes) {
        memcpy(data, bytes, size);
    }
    for (gpa_t page = page_start(address);
         bytes && scout_is_at_stop(replay->scout) && page < address + size;
         page += GUEST_PAGE_SIZE) {
        scout_note_page(replay->scout, (struct place){PLACE_PHYSICAL, 0, page},
                        ram_at(machine_ram(replay->machine), page, GUEST_PAGE_SIZE));
    }
    return bytes != NULL;
}

static gpa_t look_up_frame(const struct replay *replay, uint64_t cr3, gva_t page)
{
    gpa_t frame;
    return cpu_peek_translate(machine_cpu(replay->machine), cr3, page, &frame) ? frame : NO_FRAME;
}

/* Several go together, since an analyzer may ask for those of a whole kernel. */
static void note_translations(const struct replay *replay, struct place place)
{
    gpa_t frames[GUEST_PAGE_SIZE / sizeof(gpa_t)] = {0};
    for (size_t i = 0; i < TRANSLATED_PAGES; i++) {
        frames[i] = look_up_frame(replay, place.space, place.start + i * GUEST_PAGE_SIZE);
    }
    scout_note_page(replay->scout, place, (const uint8_t *)frames);
}

bool replay_translate(const struct replay *replay, uint64_t cr3, gva_t address, gpa_t *physical)
{
    uint64_t index = address / GUEST_PAGE_SIZE % TRANSLATED_PAGES;
    struct place place = {PLACE_TRANSLATIONS, cr3, page_start(address) - index * GUEST_PAGE_SIZE};
    const uint8_t *recalled = NULL;
    gpa_t frame = NO_FRAME;
    if (!merge_recall(replay, place, &recalled)) {
        frame = look_up_frame(replay, cr3, page_start(address));
    } else if (recalled) {
        memcpy(&frame, recalled + index * sizeof(frame), sizeof(frame));
    }
    if (scout_lacks_page(replay->scout, place)) {
        note_translations(replay, place);
    }
    if (frame != NO_FRAME) {
        *physical = frame + page_offset(address);
    }
    return frame != NO_FRAME;
}

const uint8_t *replay_peek(const struct replay *replay, uint64_t cr3, gva_t address)
{
    struct place place = {PLACE_VIRTUAL, cr3, address};
    const uint8_t *page;
    if (!replay->stop || !merge_recall(replay, place, &page)) {
        page = cpu_peek(machine_cpu(replay->machine), cr3, page_start(address));
    }
    if (replay->scout) {
        scout_note_page(replay->scout, place, page);
    }
    return page ? page + page_offset(address) : NULL;
}

bool replay_read_virtual(const struct replay *replay, uint64_t cr3, gva_t address, void *data,
                         size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, page_remaining(address + done));
        /* All of the page, since a merge often wants what lies near its scout's reads. */
        const uint8_t *page = replay_peek(replay, cr3, page_start(address + done));
        if (!page) {
            return false;
        }
        memcpy((uint8_t *)data + done, page + page_offset(address + done), part);
    }
    return true;
}
