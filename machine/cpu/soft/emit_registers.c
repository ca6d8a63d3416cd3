#include "machine/cpu/soft/emit_registers.h"

static const uint8_t scratch_hosts[SCRATCH_COUNT] = {HOST_TEMP, HOST_ADDRESS};

struct rm registers_locate(const struct translation *t, enum gpr reg)
{
    unsigned host = host_register_of(reg);
    for (unsigned i = 0; i < SCRATCH_COUNT; i++) {
        if (t->scratch[i].is_used && t->scratch[i].guest == reg) {
            host = scratch_hosts[i];
        }
    }
    return host == NO_REGISTER ? frame_register(reg) : rm_register(host);
}

static void evict(struct translation *t, unsigned index)
{
    if (t->scratch[index].is_dirty) {
        asm_store(t->hot, 8, frame_register(t->scratch[index].guest), scratch_hosts[index]);
    }
    t->scratch[index] = (struct scratch){0};
}

void registers_release_scratch(struct translation *t)
{
    for (unsigned i = 0; i < SCRATCH_COUNT; i++) {
        evict(t, i);
    }
}

/* The one that holds `reg`, else the one that was used longest ago, else SCRATCH_COUNT. */
static unsigned choose_scratch(const struct translation *t, enum gpr reg, unsigned taken)
{
    unsigned choice = SCRATCH_COUNT;
    for (unsigned i = 0; i < SCRATCH_COUNT; i++) {
        const struct scratch *scratch = &t->scratch[i];
        if (scratch->is_used && scratch->guest == reg) {
            return i;
        }
        bool is_older = choice == SCRATCH_COUNT || scratch->last_use < t->scratch[choice].last_use;
        if (!(taken & BIT(scratch_hosts[i])) && is_older) {
            choice = i;
        }
    }
    return choice;
}

unsigned registers_cache(struct translation *t, enum gpr reg, enum access access, unsigned taken)
{
    unsigned index = choose_scratch(t, reg, taken);
    if (index == SCRATCH_COUNT) {
        return NO_REGISTER;
    }
    struct scratch *scratch = &t->scratch[index];
    if (!scratch->is_used || scratch->guest != reg) {
        evict(t, index);
        if (scratch_hosts[index] == HOST_ADDRESS) {
            t->span_in_address = NO_SPAN;
        }
        *scratch = (struct scratch){.is_used = true, .guest = reg};
        if (access & ACCESS_READ) {
            asm_load(t->hot, 8, scratch_hosts[index], frame_register(reg));
        }
    }
    scratch->is_dirty |= access & ACCESS_WRITE;
    scratch->last_use = t->rip + 1 - t->page;
    return scratch_hosts[index];
}

unsigned registers_read(struct translation *t, enum gpr reg, unsigned scratch)
{
    struct rm place = registers_locate(t, reg);
    if (!place.is_memory) {
        return place.base;
    }
    asm_load(t->hot, 8, scratch, place);
    return scratch;
}
