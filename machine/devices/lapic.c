#include "machine/devices/lapic.h"

#include "machine/devices/layout.h"

#define BASE_BOOT_CPU BIT(8)
#define BASE_X2APIC BIT(10)
#define BASE_ENABLED BIT(11)
#define BASE_ADDRESS (BIT(CPU_PHYSICAL_ADDRESS_BITS) - GUEST_PAGE_SIZE)

/* The values are the mode bits of APIC_BASE. */
enum mode {
    MODE_DISABLED = 0,
    MODE_INVALID = BASE_X2APIC,
    MODE_XAPIC = BASE_ENABLED,
    MODE_X2APIC = BASE_ENABLED | BASE_X2APIC,
};

/* A register's number is its offset among the MSRs, and a sixteenth of that in the page. */
enum {
    REGISTER_ID = 0x02,
    REGISTER_VERSION = 0x03,
    REGISTER_TASK_PRIORITY = 0x08,
    REGISTER_PROCESSOR_PRIORITY = 0x0a,
    REGISTER_EOI = 0x0b,
    REGISTER_LOGICAL_DESTINATION = 0x0d,
    REGISTER_DESTINATION_FORMAT = 0x0e,
    REGISTER_SPURIOUS = 0x0f,
    REGISTER_IN_SERVICE = 0x10,
    REGISTER_TRIGGER_MODE = 0x18,
    REGISTER_REQUESTED = 0x20,
    REGISTER_ERROR_STATUS = 0x28,
    REGISTER_COMMAND = 0x30,
    REGISTER_COMMAND_HIGH = 0x31,
    REGISTER_LVT = 0x32,
    REGISTER_INITIAL_COUNT = 0x38,
    REGISTER_CURRENT_COUNT = 0x39,
    REGISTER_DIVIDE = 0x3e,
    REGISTER_SELF_IPI = 0x3f,
};
#define REGISTER_SPACING 16

#define VERSION (0x14 | (LAPIC_LVT_COUNT - 1) << 16)
#define FIRST_LEGAL_VECTOR 16
#define PRIORITY_CLASS 0xf0u
#define SPURIOUS_ENABLED BIT(8)

#define DELIVERY_FIXED 0x000
#define DELIVERY_LOWEST_PRIORITY 0x100
#define DELIVERY_NMI 0x400

#define COMMAND_BUSY BIT(12)
#define COMMAND_SHORTHAND_SHIFT 18
enum shorthand {
    SHORTHAND_NONE,
    SHORTHAND_SELF,
    SHORTHAND_ALL,
    SHORTHAND_OTHERS,
};

#define XAPIC_ID_SHIFT 24
#define XAPIC_BROADCAST 0xffu
#define XAPIC_CLUSTER 0xf0u
#define FORMAT_FLAT 0xf0000000u
#define X2APIC_LOGICAL_ID 1u /* cluster 0, first member */
#define X2APIC_CLUSTER_SHIFT 16

#define LVT_TIMER 0
#define LVT_TIMER_MODE_SHIFT 17
#define LVT_TIMER_MODE (3u << LVT_TIMER_MODE_SHIFT)
#define LVT_ACTIVE_LOW BIT(13)
#define LVT_PIN_BITS (APIC_DELIVERY_MODE | LVT_ACTIVE_LOW | APIC_LEVEL_TRIGGERED)

/* What each entry has besides a vector and a mask: timer, thermal, counters, LINT0/1, error. */
static const uint32_t lvt_extra_bits[LAPIC_LVT_COUNT] = {
    LVT_TIMER_MODE, APIC_DELIVERY_MODE, APIC_DELIVERY_MODE, LVT_PIN_BITS, LVT_PIN_BITS, 0,
};

static void vector_assign(struct vector_set *set, uint8_t vector, bool member)
{
    uint32_t *word = &set->words[vector / 32];
    *word = (*word & ~BIT(vector % 32)) | (uint32_t)member << vector % 32;
}

static bool vector_is_in(const struct vector_set *set, uint8_t vector)
{
    return set->words[vector / 32] & BIT(vector % 32);
}

/* Zero, which is no legal vector, for an empty set. */
static uint8_t vector_highest(const struct vector_set *set)
{
    for (size_t i = ARRAY_SIZE(set->words); i-- > 0;) {
        if (set->words[i]) {
            return i * 32 + 31 - __builtin_clz(set->words[i]);
        }
    }
    return 0;
}

static enum mode mode_of(uint64_t base)
{
    return base & MODE_X2APIC;
}

static bool is_x2apic(const struct lapic *lapic)
{
    return mode_of(lapic->base) == MODE_X2APIC;
}

static uint8_t processor_priority(const struct lapic *lapic)
{
    return max_u64(lapic->task_priority, vector_highest(&lapic->in_service) & PRIORITY_CLASS);
}

static uint8_t deliverable_vector(const struct lapic *lapic)
{
    uint8_t vector = vector_highest(&lapic->requested);
    return (vector & PRIORITY_CLASS) > processor_priority(lapic) ? vector : 0;
}

static void update_line(const struct lapic *lapic, const struct wiring *wiring)
{
    cpu_set_interrupt_line(wiring->cpu, deliverable_vector(lapic) != 0);
}

static void mask_lvt(struct lapic *lapic)
{
    for (size_t i = 0; i < LAPIC_LVT_COUNT; i++) {
        lapic->lvt[i] |= APIC_MASKED;
    }
}

static void reset_registers(struct lapic *lapic, const struct wiring *wiring, uint64_t base)
{
    *lapic =
        (struct lapic){.base = base, .spurious = APIC_VECTOR, .destination_format = UINT32_MAX};
    mask_lvt(lapic);
    update_line(lapic, wiring);
}

void lapic_reset(struct lapic *lapic, const struct wiring *wiring)
{
    reset_registers(lapic, wiring, LAPIC_ADDRESS | MODE_X2APIC | BASE_BOOT_CPU);
}

static bool accept(struct lapic *lapic, const struct wiring *wiring, uint32_t control)
{
    uint32_t delivery = control & APIC_DELIVERY_MODE;
    uint8_t vector = control & APIC_VECTOR;
    if (delivery == DELIVERY_NMI) {
        cpu_raise_nmi(wiring->cpu);
        return true;
    }
    /* SMI, INIT, start-up and ExtINT need firmware, a second CPU or a PIC, and there is none. */
    if ((delivery != DELIVERY_FIXED && delivery != DELIVERY_LOWEST_PRIORITY) ||
        vector < FIRST_LEGAL_VECTOR || !(lapic->spurious & SPURIOUS_ENABLED)) {
        return false;
    }
    vector_assign(&lapic->requested, vector, true);
    vector_assign(&lapic->level_triggered, vector, control & APIC_LEVEL_TRIGGERED);
    update_line(lapic, wiring);
    return true;
}

static bool is_addressed(const struct lapic *lapic, struct apic_message message)
{
    uint32_t destination = message.destination;
    if (destination == (is_x2apic(lapic) ? UINT32_MAX : XAPIC_BROADCAST)) {
        return true;
    }
    if (!(message.control & APIC_LOGICAL)) {
        return destination == 0;
    }
    if (is_x2apic(lapic)) {
        return destination >> X2APIC_CLUSTER_SHIFT == 0 && (destination & X2APIC_LOGICAL_ID);
    }
    uint32_t own = lapic->logical_destination >> XAPIC_ID_SHIFT;
    if ((lapic->destination_format & FORMAT_FLAT) == FORMAT_FLAT) {
        return destination & own;
    }
    return !((destination ^ own) & XAPIC_CLUSTER) && (destination & own & ~XAPIC_CLUSTER);
}

bool lapic_deliver(struct lapic *lapic, const struct wiring *wiring, struct apic_message message)
{
    return mode_of(lapic->base) != MODE_DISABLED && is_addressed(lapic, message) &&
           accept(lapic, wiring, message.control);
}

void lapic_fire_timer(struct lapic *lapic, const struct wiring *wiring)
{
    if (lapic_timer_expire(&lapic->timer) && !(lapic->lvt[LVT_TIMER] & APIC_MASKED)) {
        accept(lapic, wiring, lapic->lvt[LVT_TIMER] & APIC_VECTOR);
    }
}

uint8_t lapic_acknowledge(struct lapic *lapic, const struct wiring *wiring)
{
    uint8_t vector = deliverable_vector(lapic);
    if (!vector) {
        return lapic->spurious & APIC_VECTOR;
    }
    vector_assign(&lapic->requested, vector, false);
    vector_assign(&lapic->in_service, vector, true);
    update_line(lapic, wiring);
    return vector;
}

static void end_interrupt(struct lapic *lapic, const struct wiring *wiring)
{
    uint8_t vector = vector_highest(&lapic->in_service);
    vector_assign(&lapic->in_service, vector, false);
    if (vector_is_in(&lapic->level_triggered, vector)) {
        lapic->ended_level_vector = vector;
    }
    update_line(lapic, wiring);
}

uint8_t lapic_take_level_eoi(struct lapic *lapic)
{
    uint8_t vector = lapic->ended_level_vector;
    lapic->ended_level_vector = 0;
    return vector;
}

void lapic_set_task_priority(struct lapic *lapic, const struct wiring *wiring, uint8_t priority)
{
    lapic->task_priority = priority;
    update_line(lapic, wiring);
}

static void send_command(struct lapic *lapic, const struct wiring *wiring, uint64_t command)
{
    lapic->command = command & ~COMMAND_BUSY;
    struct apic_message message = {
        .control = command & (APIC_VECTOR | APIC_DELIVERY_MODE | APIC_LOGICAL),
        .destination = command >> 32 >> (is_x2apic(lapic) ? 0 : XAPIC_ID_SHIFT),
    };
    enum shorthand shorthand = command >> COMMAND_SHORTHAND_SHIFT & SHORTHAND_OTHERS;
    if (shorthand == SHORTHAND_NONE) {
        lapic_deliver(lapic, wiring, message);
    } else if (shorthand != SHORTHAND_OTHERS) {
        accept(lapic, wiring, message.control);
    }
}

static void write_lvt(struct lapic *lapic, unsigned entry, uint32_t value)
{
    lapic->lvt[entry] = value & (APIC_VECTOR | APIC_MASKED | lvt_extra_bits[entry]);
    if (!(lapic->spurious & SPURIOUS_ENABLED)) {
        lapic->lvt[entry] |= APIC_MASKED;
    }
    if (entry == LVT_TIMER) {
        lapic_timer_set_mode(&lapic->timer, (value & LVT_TIMER_MODE) >> LVT_TIMER_MODE_SHIFT);
    }
}

/* The registers that both modes have. False if `number` cannot be read. */
static bool read_register(const struct lapic *lapic, const struct wiring *wiring, uint32_t number,
                          uint64_t *value)
{
    switch (number) {
    case REGISTER_ID:
    case REGISTER_ERROR_STATUS:
        *value = 0;
        return true;
    case REGISTER_VERSION:
        *value = VERSION;
        return true;
    case REGISTER_TASK_PRIORITY:
        *value = lapic->task_priority;
        return true;
    case REGISTER_PROCESSOR_PRIORITY:
        *value = processor_priority(lapic);
        return true;
    case REGISTER_LOGICAL_DESTINATION:
        *value = is_x2apic(lapic) ? X2APIC_LOGICAL_ID : lapic->logical_destination;
        return true;
    case REGISTER_SPURIOUS:
        *value = lapic->spurious;
        return true;
    case REGISTER_IN_SERVICE ... REGISTER_TRIGGER_MODE - 1:
        *value = lapic->in_service.words[number - REGISTER_IN_SERVICE];
        return true;
    case REGISTER_TRIGGER_MODE ... REGISTER_REQUESTED - 1:
        *value = lapic->level_triggered.words[number - REGISTER_TRIGGER_MODE];
        return true;
    case REGISTER_REQUESTED ... REGISTER_ERROR_STATUS - 1:
        *value = lapic->requested.words[number - REGISTER_REQUESTED];
        return true;
    case REGISTER_COMMAND:
        *value = lapic->command;
        return true;
    case REGISTER_LVT ... REGISTER_LVT + LAPIC_LVT_COUNT - 1:
        *value = lapic->lvt[number - REGISTER_LVT];
        return true;
    case REGISTER_INITIAL_COUNT:
        *value = lapic->timer.initial_count;
        return true;
    case REGISTER_CURRENT_COUNT:
        *value = lapic_timer_current_count(&lapic->timer, wiring);
        return true;
    case REGISTER_DIVIDE:
        *value = lapic->timer.divide_configuration;
        return true;
    default:
        return false;
    }
}

/* The registers that are written alike in both modes. False if `number` is not among them. */
static bool write_register(struct lapic *lapic, const struct wiring *wiring, uint32_t number,
                           uint32_t value)
{
    switch (number) {
    case REGISTER_TASK_PRIORITY:
        lapic_set_task_priority(lapic, wiring, value);
        return true;
    case REGISTER_EOI:
        end_interrupt(lapic, wiring);
        return true;
    case REGISTER_SPURIOUS:
        lapic->spurious = value & (APIC_VECTOR | SPURIOUS_ENABLED);
        if (!(value & SPURIOUS_ENABLED)) {
            mask_lvt(lapic);
        }
        return true;
    case REGISTER_ERROR_STATUS:
        return true;
    case REGISTER_LVT ... REGISTER_LVT + LAPIC_LVT_COUNT - 1:
        write_lvt(lapic, number - REGISTER_LVT, value);
        return true;
    case REGISTER_INITIAL_COUNT:
        lapic_timer_set_count(&lapic->timer, wiring, value);
        return true;
    case REGISTER_DIVIDE:
        lapic_timer_set_divider(&lapic->timer, wiring, value);
        return true;
    default:
        return false;
    }
}

/* SDM volume 3, "x2APIC State Transitions". */
static bool write_base(struct lapic *lapic, const struct wiring *wiring, uint64_t base)
{
    enum mode from = mode_of(lapic->base);
    enum mode to = mode_of(base);
    if ((base & ~(BASE_ADDRESS | MODE_X2APIC | BASE_BOOT_CPU)) || to == MODE_INVALID ||
        (from == MODE_X2APIC && to == MODE_XAPIC) || (from == MODE_DISABLED && to == MODE_X2APIC)) {
        return false;
    }
    lapic->base = base;
    if (to == MODE_DISABLED) {
        reset_registers(lapic, wiring, base);
    }
    return true;
}

static bool write_x2apic(struct lapic *lapic, const struct wiring *wiring, uint32_t number,
                         uint64_t value)
{
    if (number == REGISTER_COMMAND) {
        send_command(lapic, wiring, value);
        return true;
    }
    if (number == REGISTER_SELF_IPI && value <= APIC_VECTOR) {
        accept(lapic, wiring, value);
        return true;
    }
    bool takes_only_zero = number == REGISTER_EOI || number == REGISTER_ERROR_STATUS;
    return value <= (takes_only_zero ? 0 : UINT32_MAX) &&
           write_register(lapic, wiring, number, value);
}

bool lapic_read_msr(const struct lapic *lapic, const struct wiring *wiring, uint32_t index,
                    uint64_t *value)
{
    switch (index) {
    case MSR_APIC_BASE:
        *value = lapic->base;
        return true;
    case MSR_TSC_DEADLINE:
        *value = lapic->timer.tsc_deadline;
        return true;
    default:
        return is_x2apic(lapic) && read_register(lapic, wiring, index - MSR_X2APIC_FIRST, value);
    }
}

bool lapic_write_msr(struct lapic *lapic, const struct wiring *wiring, uint32_t index,
                     uint64_t value)
{
    switch (index) {
    case MSR_APIC_BASE:
        return write_base(lapic, wiring, value);
    case MSR_TSC_DEADLINE:
        lapic_timer_set_tsc_deadline(&lapic->timer, value);
        return true;
    default:
        return is_x2apic(lapic) && write_x2apic(lapic, wiring, index - MSR_X2APIC_FIRST, value);
    }
}

bool lapic_decodes(const struct lapic *lapic, gpa_t address)
{
    return mode_of(lapic->base) == MODE_XAPIC &&
           page_start(address) == (lapic->base & BASE_ADDRESS);
}

uint32_t lapic_read_mmio(const struct lapic *lapic, const struct wiring *wiring, gpa_t address)
{
    uint32_t number = page_offset(address) / REGISTER_SPACING;
    uint64_t value = 0;
    if (number == REGISTER_DESTINATION_FORMAT) {
        return lapic->destination_format;
    }
    if (number == REGISTER_COMMAND_HIGH) {
        return lapic->command >> 32;
    }
    return read_register(lapic, wiring, number, &value) ? value : 0;
}

void lapic_write_mmio(struct lapic *lapic, const struct wiring *wiring, gpa_t address,
                      uint32_t value)
{
    uint32_t number = page_offset(address) / REGISTER_SPACING;
    switch (number) {
    case REGISTER_LOGICAL_DESTINATION:
        lapic->logical_destination = value & XAPIC_BROADCAST << XAPIC_ID_SHIFT;
        break;
    case REGISTER_DESTINATION_FORMAT:
        lapic->destination_format = value | ~FORMAT_FLAT;
        break;
    case REGISTER_COMMAND:
        send_command(lapic, wiring, with_half(lapic->command, false, value));
        break;
    case REGISTER_COMMAND_HIGH:
        lapic->command = with_half(lapic->command, true, value);
        break;
    default:
        write_register(lapic, wiring, number, value);
    }
}
