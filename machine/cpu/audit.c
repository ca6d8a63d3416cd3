#include "machine/cpu/audit.h"

#include "base/alloc.h"
#include "machine/cpu/insn.h"

static void add_event(struct observers *observers, struct audit_event event)
{
    if (!observers->has_audit_news) {
        observers_clear_audit(observers);
    }
    observers->audit_events = alloc_grow(observers->audit_events, &observers->audit_capacity,
                                         observers->audit_count + 1, sizeof(event));
    observers->audit_events[observers->audit_count++] = event;
    observers->has_audit_news = true;
}

static void note_store(void *context, const uint8_t *host, size_t size)
{
    struct cpu *cpu = context;
    if (cpu->observers->auditors) {
        gpa_t physical = ram_address_of(host - cpu->ram->bytes);
        add_event(cpu->observers, (struct audit_event){
                                      AUDIT_STORE,
                                      .store = {physical, size, alloc_copy(host, size)},
                                  });
    }
}

void audit_note_entry(struct cpu *cpu, const char *name, uint64_t old_value, uint64_t new_value)
{
    if (cpu->observers->auditors && old_value != new_value) {
        add_event(cpu->observers,
                  (struct audit_event){AUDIT_ENTRY, .entry = {name, old_value, new_value}});
    }
}

/* NULL unless a fetch from `address` would succeed, and from a frame that is yet to be reported. */
static struct frame *new_frame_at(const struct cpu *cpu, gva_t address, gpa_t *physical)
{
    struct walk walk;
    if (!is_canonical(address) || paging_walk(cpu, cpu->cr3, address, &walk) != WALK_MAPPED) {
        return NULL;
    }
    const uint8_t *host = ram_at(cpu->ram, walk.physical, 1);
    struct frame *frame = host ? tlb_frame(&cpu->mmu->tlb, host) : NULL;
    *physical = walk.physical;
    bool is_new = frame && !frame->has_run &&
                  paging_permits(cpu, &walk, ACCESS_EXECUTE, mmu_current_privilege(cpu));
    return is_new ? frame : NULL;
}

static bool runs_into_next_page(const struct cpu *cpu)
{
    const uint8_t *bytes = cpu_peek(cpu, cpu->cr3, cpu->rip);
    struct decoder decoder;
    decoder_init(&decoder, cpu->model);
    struct insn insn;
    return bytes && decoder_decode(&decoder, cpu_in_64bit_mode(cpu), bytes,
                                   page_remaining(cpu->rip), &insn) == DECODE_NEEDS_MORE;
}

/*
 * Engines ask only where they enter a block, so a page must not be found by an instruction that is
 * merely near it: whether that begins a block depends on the code cache.
 */
static struct frame *find_new_code(const struct cpu *cpu, struct audit_event *event)
{
    event->code.address = cpu->rip;
    struct frame *frame = new_frame_at(cpu, cpu->rip, &event->code.physical);
    if (frame || page_remaining(cpu->rip) >= X86_MAX_INSTRUCTION_SIZE) {
        return frame;
    }
    gva_t next_page = page_start(cpu->rip) + GUEST_PAGE_SIZE;
    event->code.address = cpu_in_64bit_mode(cpu) ? next_page : (uint32_t)next_page;
    frame = new_frame_at(cpu, event->code.address, &event->code.physical);
    return frame && runs_into_next_page(cpu) ? frame : NULL;
}

bool audit_finds_new_code(const struct cpu *cpu)
{
    struct audit_event event;
    return find_new_code(cpu, &event);
}

bool cpu_take_audit_news(struct cpu *cpu)
{
    bool has_news = cpu->observers->has_audit_news;
    cpu->observers->has_audit_news = false;
    return has_news;
}

bool audit_report_new_code(struct cpu *cpu)
{
    struct audit_event event = {.kind = AUDIT_NEW_CODE};
    struct frame *frame = find_new_code(cpu, &event);
    if (frame) {
        frame->has_run = true;
        tlb_guard(&cpu->mmu->tlb, frame);
        add_event(cpu->observers, event);
    }
    return cpu_take_audit_news(cpu);
}

void cpu_start_audit_afresh(struct cpu *cpu)
{
    struct tlb *tlb = &cpu->mmu->tlb;
    for (size_t i = 0; i < cpu->ram->size / GUEST_PAGE_SIZE; i++) {
        tlb->frames[i].has_run = false;
    }
    cpu->observers->has_audit_news = false;
    tlb_reset(tlb);
}

void cpu_audit(struct cpu *cpu, bool audits)
{
    cpu->observers->auditors += audits ? 1 : -1;
    cpu->mmu->tlb.runs_only_reported_code = cpu->observers->auditors > 0;
    cpu_start_audit_afresh(cpu);
}

void cpu_mark_frame(struct cpu *cpu, uint64_t page, bool marks)
{
    struct tlb *tlb = &cpu->mmu->tlb;
    tlb->before_marked_write = note_store;
    tlb->mark_context = cpu;
    tlb->frames[page].is_marked = marks;
    if (marks) {
        tlb_guard(tlb, &tlb->frames[page]);
    }
}

size_t cpu_audit_events(const struct cpu *cpu, const struct audit_event **events)
{
    *events = cpu->observers->audit_events;
    return cpu->observers->audit_count;
}
