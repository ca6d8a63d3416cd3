/* The fast system call instructions. As on Intel's processors, syscall needs 64-bit mode. */
#include "machine/cpu/emulate/descriptor.h"
#include "machine/cpu/emulate/handlers.h"

#define STAR_KERNEL_SHIFT 32
#define STAR_USER_SHIFT 48
#define SYSRET_FLAGS                                                                         \
    (FLAGS_STATUS | FLAG_TF | FLAG_IF | FLAG_DF | FLAG_IOPL | FLAG_NT | FLAG_AC | FLAG_VIF | \
     FLAG_VIP | FLAG_ID)

/* The selector `slots` descriptors after `first`. */
static uint16_t later_selector(uint16_t first, unsigned slots)
{
    return first + slots * DESCRIPTOR_SIZE;
}

static void enter_kernel(struct cpu *cpu, uint16_t code_selector, gva_t rip)
{
    code_selector = selector_with_rpl(code_selector, 0);
    cpu->segments[SEG_CS] = descriptor_flat_code(code_selector, 0, SEGMENT_LONG);
    cpu->segments[SEG_SS] = descriptor_flat_data(later_selector(code_selector, 1), 0);
    cpu->cpl = 0;
    cpu_branch(cpu, rip);
}

static void enter_user(struct cpu *cpu, uint16_t code_selector, uint16_t stack_selector,
                       bool is_64bit, gva_t rip)
{
    cpu->segments[SEG_CS] = descriptor_flat_code(selector_with_rpl(code_selector, 3), 3,
                                                 is_64bit ? SEGMENT_LONG : SEGMENT_BIG);
    cpu->segments[SEG_SS] = descriptor_flat_data(selector_with_rpl(stack_selector, 3), 3);
    cpu->cpl = 3;
    cpu_branch(cpu, rip);
}

void emulate_syscall(struct cpu *cpu, const struct insn *insn)
{
    require_enabled(cpu, insn->in_64bit_mode && (cpu->efer & EFER_SCE));
    cpu->gpr[RCX] = cpu->next_rip;
    cpu->gpr[R11] = cpu->rflags & ~FLAG_RF;
    cpu->rflags = (cpu->gpr[R11] & ~cpu->msrs.fmask) | FLAG_FIXED;
    cpu_arm_step_trap(cpu);
    enter_kernel(cpu, cpu->msrs.star >> STAR_KERNEL_SHIFT, cpu->msrs.lstar);
}

void emulate_sysret(struct cpu *cpu, const struct insn *insn)
{
    require_enabled(cpu, insn->in_64bit_mode && (cpu->efer & EFER_SCE));
    bool is_64bit = insn->operand_size == sizeof(uint64_t);
    gva_t rip = is_64bit ? cpu->gpr[RCX] : (uint32_t)cpu->gpr[RCX];
    require(cpu, cpu->cpl == 0 && is_canonical(rip));
    cpu->rflags = (cpu->gpr[R11] & SYSRET_FLAGS) | FLAG_FIXED;
    cpu_arm_step_trap(cpu);
    uint16_t first = cpu->msrs.star >> STAR_USER_SHIFT;
    enter_user(cpu, later_selector(first, is_64bit ? 2 : 0), later_selector(first, 1), is_64bit,
               rip);
}

static uint16_t sysenter_selector(struct cpu *cpu)
{
    require(cpu, (cpu->efer & EFER_LMA) && !selector_is_null(cpu->msrs.sysenter_cs));
    return cpu->msrs.sysenter_cs;
}

void emulate_sysenter(struct cpu *cpu, const struct insn *insn)
{
    (void)insn;
    enter_kernel(cpu, sysenter_selector(cpu), cpu->msrs.sysenter_eip);
    cpu->gpr[RSP] = cpu->msrs.sysenter_esp;
    cpu->rflags &= ~FLAG_IF;
}

void emulate_sysexit(struct cpu *cpu, const struct insn *insn)
{
    bool is_64bit = insn->operand_size == sizeof(uint64_t);
    uint16_t code_selector = later_selector(sysenter_selector(cpu), is_64bit ? 4 : 2);
    uint64_t mask = is_64bit ? UINT64_MAX : UINT32_MAX;
    gva_t rip = cpu->gpr[RDX] & mask;
    gva_t rsp = cpu->gpr[RCX] & mask;
    require(cpu, cpu->cpl == 0 && is_canonical(rip) && is_canonical(rsp));
    cpu->gpr[RSP] = rsp;
    enter_user(cpu, code_selector, later_selector(code_selector, 1), is_64bit, rip);
}
