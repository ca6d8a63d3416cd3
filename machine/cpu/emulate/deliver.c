#include "machine/cpu/emulate/deliver.h"

#include "machine/cpu/emulate/descriptor.h"
#include "machine/cpu/mmu.h"

/* Bits of an error code that holds a selector or a vector. */
#define ERROR_EXTERNAL 1u
#define ERROR_IN_IDT 2u
#define ERROR_INDEX_SHIFT 3

#define TSS_RING_STACKS 4
#define TSS_INTERRUPT_STACKS 36
#define GATE_STACK_MASK 7u
#define FRAME_ALIGNMENT UINT64_C(16)

#define CONTRIBUTORY_VECTORS (BIT(VECTOR_DE) | SELECTOR_VECTORS)
#define SELECTOR_VECTORS (BIT(VECTOR_TS) | BIT(VECTOR_NP) | BIT(VECTOR_SS) | BIT(VECTOR_GP))
#define ERROR_CODE_VECTORS (SELECTOR_VECTORS | BIT(VECTOR_DF) | BIT(VECTOR_PF) | BIT(VECTOR_AC))

enum event_kind {
    EVENT_FAULT,
    EVENT_EXTERNAL, /* interrupts, NMIs and debug traps */
    EVENT_SOFTWARE,
};

struct event {
    enum event_kind kind;
    uint8_t vector;
    uint32_t error_code;
    gva_t return_address;
};

struct frame {
    uint64_t error_code;
    uint64_t rip;
    uint64_t cs;
    uint64_t rflags;
    uint64_t rsp;
    uint64_t ss;
};

static bool is_fault_among(const struct event *event, uint64_t vectors)
{
    return event->kind == EVENT_FAULT && (BIT(event->vector) & vectors);
}

static struct gate read_gate(struct cpu *cpu, const struct event *event)
{
    struct gate gate;
    uint32_t error_code = (uint32_t)event->vector << ERROR_INDEX_SHIFT | ERROR_IN_IDT;
    uint64_t offset = event->vector * sizeof(gate);
    if (offset + sizeof(gate) - 1 > cpu->idt.limit) {
        cpu_raise(cpu, VECTOR_GP, error_code);
    }
    mmu_read(cpu, cpu->idt.base + offset, &gate, sizeof(gate), PRIVILEGE_KERNEL);
    bool is_gate = descriptor_is_system(gate.attributes, SYSTEM_INTERRUPT_GATE) ||
                   descriptor_is_system(gate.attributes, SYSTEM_TRAP_GATE);
    if (!is_gate || (event->kind == EVENT_SOFTWARE && descriptor_dpl(gate.attributes) < cpu->cpl)) {
        cpu_raise(cpu, VECTOR_GP, error_code);
    }
    if (!(gate.attributes & SEGMENT_PRESENT)) {
        cpu_raise(cpu, VECTOR_NP, error_code);
    }
    return gate;
}

/* The handler's code segment. Its selector's RPL is the privilege that the handler runs at. */
static struct segment load_handler_segment(struct cpu *cpu, uint16_t selector)
{
    struct segment code = descriptor_read(cpu, selector);
    unsigned dpl = descriptor_dpl(code.attributes);
    selector_require(cpu, descriptor_is_code(code.attributes) && dpl <= cpu->cpl, VECTOR_GP,
                     selector);
    selector_require(cpu, code.attributes & SEGMENT_PRESENT, VECTOR_NP, selector);
    selector_require(cpu, (code.attributes & (SEGMENT_LONG | SEGMENT_BIG)) == SEGMENT_LONG,
                     VECTOR_GP, selector);
    descriptor_mark(cpu, &code, SEGMENT_ACCESSED);
    code.selector =
        selector_with_rpl(selector, descriptor_is_conforming(code.attributes) ? cpu->cpl : dpl);
    return code;
}

static gva_t choose_stack(struct cpu *cpu, const struct gate *gate, unsigned cpl)
{
    unsigned index = gate->stack & GATE_STACK_MASK;
    if (index == 0 && cpl == cpu->cpl) {
        return cpu_in_64bit_mode(cpu) ? cpu->gpr[RSP] : (uint32_t)cpu->gpr[RSP];
    }
    gva_t rsp;
    uint64_t offset = index != 0 ? TSS_INTERRUPT_STACKS + (index - 1) * sizeof(rsp)
                                 : TSS_RING_STACKS + cpl * sizeof(rsp);
    selector_require(cpu, offset + sizeof(rsp) - 1 <= cpu->tr.limit, VECTOR_TS, cpu->tr.selector);
    mmu_read(cpu, cpu->tr.base + offset, &rsp, sizeof(rsp), PRIVILEGE_KERNEL);
    return rsp;
}

/* Returns the handler's stack pointer. */
static gva_t push_frame(struct cpu *cpu, const struct event *event, gva_t stack, unsigned cpl)
{
    struct frame frame = {
        .error_code = event->error_code,
        .rip = event->return_address,
        .cs = cpu->segments[SEG_CS].selector,
        .rflags = cpu->rflags,
        .rsp = cpu->gpr[RSP],
        .ss = cpu->segments[SEG_SS].selector,
    };
    if (is_fault_among(event, ~BIT(VECTOR_DB))) {
        frame.rflags |= FLAG_RF;
    }
    size_t skipped = is_fault_among(event, ERROR_CODE_VECTORS) ? 0 : sizeof(frame.error_code);
    size_t size = sizeof(frame) - skipped;
    gva_t top = stack & ~(FRAME_ALIGNMENT - 1);
    gva_t rsp = top - size;
    if (!is_canonical(top - 1) || !is_canonical(rsp)) {
        cpu_raise(cpu, VECTOR_SS, 0);
    }
    mmu_write(cpu, rsp, (const uint8_t *)&frame + skipped, size,
              cpl == 3 ? PRIVILEGE_USER : PRIVILEGE_KERNEL);
    return rsp;
}

/* Changes no register until nothing can fault. */
static void enter_handler(struct cpu *cpu, const struct event *event)
{
    struct gate gate = read_gate(cpu, event);
    struct segment code = load_handler_segment(cpu, gate.selector);
    unsigned cpl = selector_rpl(code.selector);
    gva_t stack = choose_stack(cpu, &gate, cpl);
    gva_t rip = (gva_t)gate.offset_high << 32 | (gva_t)gate.offset_middle << 16 | gate.offset_low;
    if (!is_canonical(rip)) {
        cpu_raise(cpu, VECTOR_GP, 0);
    }
    cpu->gpr[RSP] = push_frame(cpu, event, stack, cpl);

    if (cpl != cpu->cpl) {
        cpu->segments[SEG_SS] = (struct segment){.selector = cpl};
    }
    cpu->segments[SEG_CS] = code;
    cpu->cpl = cpl;
    cpu->rip = rip;
    cpu->rflags &= ~(FLAG_TF | FLAG_NT | FLAG_RF);
    if (descriptor_is_system(gate.attributes, SYSTEM_INTERRUPT_GATE)) {
        cpu->rflags &= ~FLAG_IF;
    }
}

/* False if delivery faulted, with the fault in `cpu->fault`. */
static bool try_enter_handler(struct cpu *cpu, const struct event *event)
{
    jmp_buf *outer_handler = cpu->fault_handler;
    jmp_buf handler;
    if (_setjmp(handler) != 0) {
        cpu->fault_handler = outer_handler;
        return false;
    }
    cpu->fault_handler = &handler;
    enter_handler(cpu, event);
    cpu->fault_handler = outer_handler;
    return true;
}

static struct event fault_event(const struct cpu *cpu, struct fault fault)
{
    return (struct event){EVENT_FAULT, fault.vector, fault.error_code, cpu->rip};
}

/* What to deliver after `first` met a fault: SDM volume 3, "Double Fault Exception". */
static struct event escalate(const struct cpu *cpu, const struct event *first)
{
    struct event second = fault_event(cpu, cpu->fault);
    if (is_fault_among(first, BIT(VECTOR_PF)) || (is_fault_among(first, CONTRIBUTORY_VECTORS) &&
                                                  is_fault_among(&second, CONTRIBUTORY_VECTORS))) {
        return fault_event(cpu, (struct fault){.vector = VECTOR_DF});
    }
    if (first->kind != EVENT_SOFTWARE && is_fault_among(&second, SELECTOR_VECTORS)) {
        second.error_code |= ERROR_EXTERNAL;
    }
    return second;
}

static void deliver(struct cpu *cpu, struct event event)
{
    cpu->halted = false;
    cpu->interrupt_shadow = false;
    if (!(cpu->efer & EFER_LMA)) {
        cpu->shut_down = true;
        return;
    }
    /* Delivery meets only contributory faults and page faults, so this ends within four turns. */
    while (!try_enter_handler(cpu, &event)) {
        if (is_fault_among(&event, BIT(VECTOR_DF))) {
            cpu->shut_down = true;
            return;
        }
        event = escalate(cpu, &event);
    }
}

void deliver_fault(struct cpu *cpu, struct fault fault)
{
    /* An instruction that does not complete takes no trap. */
    cpu->pending_debug = 0;
    deliver(cpu, fault_event(cpu, fault));
}

void deliver_debug(struct cpu *cpu, uint64_t dr6_bits)
{
    cpu->pending_debug = 0;
    cpu->dr6 = (cpu->dr6 & ~(uint64_t)DR6_HITS) | dr6_bits;
    cpu->dr7 &= ~DR7_GD;
    deliver_interrupt(cpu, VECTOR_DB);
}

void deliver_interrupt(struct cpu *cpu, uint8_t vector)
{
    deliver(cpu, (struct event){EVENT_EXTERNAL, vector, 0, cpu->rip});
}

void deliver_nmi(struct cpu *cpu)
{
    cpu->nmi_blocked = true;
    deliver_interrupt(cpu, VECTOR_NMI);
}

static void deliver_after_instruction(struct cpu *cpu, enum event_kind kind, uint8_t vector)
{
    cpu->rflags &= ~FLAG_RF;
    deliver(cpu, (struct event){kind, vector, 0, cpu->next_rip});
    cpu_arm_step_trap(cpu);
    cpu_branch(cpu, cpu->rip);
}

void deliver_software_interrupt(struct cpu *cpu, uint8_t vector)
{
    deliver_after_instruction(cpu, EVENT_SOFTWARE, vector);
}

void deliver_int1(struct cpu *cpu)
{
    deliver_after_instruction(cpu, EVENT_EXTERNAL, VECTOR_DB);
}
