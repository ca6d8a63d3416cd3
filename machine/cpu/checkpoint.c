/* Saving and restoring the CPU, and telling which pages it writes. */
#include "machine/codec.h"
#include "machine/cpu/dialect.h"
#include "machine/cpu/fpu/handlers.h"
#include "machine/cpu/fpu/x87.h"
#include "machine/cpu/mmu_engine.h"
#include "machine/cpu/observers.h"
#include "machine/direct/direct.h"

#include <string.h>

/* Centuries away, and low enough that no sum of counts wraps. */
#define COUNT_LIMIT BIT(62)

#define POSSIBLE_FLAGS                                                                      \
    (FLAGS_STATUS | FLAG_TF | FLAG_IF | FLAG_DF | FLAG_IOPL | FLAG_NT | FLAG_RF | FLAG_AC | \
     FLAG_VIF | FLAG_VIP | FLAG_ID)

CODEC_KNOWS(struct segment, 0, 0, 0, 0);
CODEC_KNOWS(struct descriptor_table, 0, 0);

static void code_segment(struct codec *codec, struct segment *segment)
{
    codec_u64(codec, &segment->base);
    codec_u32(codec, &segment->limit);
    codec_u16(codec, &segment->selector);
    codec_u16(codec, &segment->attributes);
}

static void code_table(struct codec *codec, struct descriptor_table *table)
{
    codec_u64(codec, &table->base);
    codec_u16(codec, &table->limit);
}

static void code_registers(struct codec *codec, struct cpu *cpu)
{
    codec_u64_array(codec, cpu->gpr, GPR_COUNT);
    codec_u64(codec, &cpu->rip);
    codec_u64(codec, &cpu->rflags);
    codec_require(codec, (cpu->rflags & ~POSSIBLE_FLAGS) == FLAG_FIXED, "RFLAGS");
    for (size_t i = 0; i < SEG_COUNT; i++) {
        code_segment(codec, &cpu->segments[i]);
    }
    code_segment(codec, &cpu->ldt);
    code_segment(codec, &cpu->tr);
    code_table(codec, &cpu->gdt);
    code_table(codec, &cpu->idt);
    cpu->cpl = codec_choice(codec, cpu->cpl, 3, "privilege level");
}

static void code_system_registers(struct codec *codec, struct cpu *cpu)
{
    codec_u64(codec, &cpu->cr0);
    codec_u64(codec, &cpu->cr2);
    codec_u64(codec, &cpu->cr3);
    codec_u64(codec, &cpu->cr4);
    codec_u64(codec, &cpu->efer);
    codec_u64(codec, &cpu->xcr0);
    codec_require(codec, emulate_controls_are_possible(cpu), "control register");
    codec_u64_array(codec, cpu->dr, DEBUG_ADDRESS_COUNT);
    codec_u64(codec, &cpu->dr6);
    codec_u64(codec, &cpu->dr7);
    codec_require(codec, cpu->dr6 <= UINT32_MAX && cpu->dr7 <= UINT32_MAX, "debug register");
}

CODEC_KNOWS(struct msrs, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

static void code_msrs(struct codec *codec, struct cpu *cpu)
{
    struct msrs *msrs = &cpu->msrs;
    codec_u64(codec, &msrs->star);
    codec_u64(codec, &msrs->lstar);
    codec_u64(codec, &msrs->cstar);
    codec_u64(codec, &msrs->fmask);
    codec_u64(codec, &msrs->kernel_gs_base);
    codec_u64(codec, &msrs->sysenter_cs);
    codec_u64(codec, &msrs->sysenter_esp);
    codec_u64(codec, &msrs->sysenter_eip);
    codec_u64(codec, &msrs->tsc_aux);
    codec_u64(codec, &msrs->tsc_adjust);
    codec_u64(codec, &msrs->pat);
    codec_u64(codec, &msrs->misc_enable);
    codec_u64(codec, &msrs->spec_ctrl);
    codec_u64(codec, &msrs->debugctl);
    /* The `kvm` engine loads these into a real CPU, and swapgs brings the third into play. */
    codec_require(codec,
                  is_canonical(cpu->segments[SEG_FS].base) &&
                      is_canonical(cpu->segments[SEG_GS].base) &&
                      is_canonical(msrs->kernel_gs_base),
                  "segment base");
}

CODEC_KNOWS(struct x87_state, 0, 0, 0, 0, 0, 0, {}, {});
CODEC_KNOWS(struct fpu, {}, 0, {}, 0);

/* Only the abridged tags are the same on every host. The host's own unit loads these words. */
static void code_x87(struct codec *codec, struct x87_state *x87)
{
    uint8_t tags = x87_abridged_tags(x87);
    codec_u16(codec, &x87->control);
    codec_u16(codec, &x87->status);
    codec_u8(codec, &tags);
    codec_bytes(codec, x87->stack, sizeof(x87->stack));
    uint16_t control = x87->control;
    uint16_t status = x87->status;
    x87_set_words(x87, control, status, x87_expand_tags(tags));
    codec_require(codec, x87->control == control && x87->status == status, "x87 state");
}

static void code_fpu(struct codec *codec, struct fpu *fpu)
{
    for (size_t i = 0; i < VECTOR_REGISTER_COUNT; i++) {
        codec_bytes(codec, fpu->ymm[i].u8, sizeof(fpu->ymm[i].u8));
    }
    codec_u32(codec, &fpu->mxcsr);
    codec_require(codec, !(fpu->mxcsr & ~MXCSR_SUPPORTED), "MXCSR");
    code_x87(codec, &fpu->x87);
    codec_u64(codec, &fpu->x87_last_rip);
}

static void code_events(struct codec *codec, struct cpu *cpu)
{
    codec_u64(codec, &cpu->position.branches);
    codec_u64(codec, &cpu->position.steps);
    codec_require(codec, cpu->position.branches < COUNT_LIMIT && cpu->position.steps < COUNT_LIMIT,
                  "position");
    codec_bool(codec, &cpu->halted);
    codec_bool(codec, &cpu->shut_down);
    codec_bool(codec, &cpu->interrupt_line);
    codec_bool(codec, &cpu->nmi_pending);
    codec_bool(codec, &cpu->nmi_blocked);
    codec_bool(codec, &cpu->interrupt_shadow);
    codec_bool(codec, &cpu->debug_shadow);
    codec_u64(codec, &cpu->pending_debug);
    codec_require(codec, !(cpu->pending_debug & ~(DR6_HITS | DR6_BS)), "debug trap");
    codec_require(codec, !cpu->halted || !cpu->position.steps, "halt");
}

CODEC_KNOWS(struct cpu, {}, 0, 0, {}, {}, {}, {}, {}, 0, 0, 0, 0, 0, 0, {}, 0, 0, {}, {}, 0, {}, 0,
            0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {}, 0, {}, {}, {}, 0, 0, 0, 0, 0, 0, 0);

static void code_cpu(struct codec *codec, struct cpu *cpu)
{
    code_registers(codec, cpu);
    code_system_registers(codec, cpu);
    code_msrs(codec, cpu);
    code_fpu(codec, &cpu->fpu);
    code_events(codec, cpu);
}

void cpu_save_state(const struct cpu *cpu, struct codec *codec)
{
    struct cpu copy = *cpu;
    code_cpu(codec, &copy);
}

void cpu_forget_breakpoint_report(struct cpu *cpu)
{
    cpu->observers->reported_at = POSITION_END;
}

static void adopt(struct cpu *cpu, const struct cpu *loaded, struct codec *codec)
{
    codec_require(codec, cursor_remaining(&codec->input) == 0, "length");
    if (codec->impossible) {
        return;
    }
    *cpu = *loaded;
    cpu->exit_requested = false;
    cpu_forget_breakpoint_report(cpu);
    cpu->observers->interrupt_reported_at = POSITION_END;
    cpu->observers->reported_cpl = UNREPORTED_CPL;
    mmu_paging_changed(cpu);
    mmu_debug_registers_changed(cpu);
}

void cpu_restore_state(struct cpu *cpu, struct codec *codec)
{
    struct cpu copy = *cpu;
    code_cpu(codec, &copy);
    adopt(cpu, &copy, codec);
    if (cpu->observers->auditors) {
        cpu_start_audit_afresh(cpu);
    }
}

/* Whether ring 3 could have come from one state to the other without a count. */
static bool is_within_reach(const struct cpu *from, const struct cpu *to)
{
    const uint64_t privileged_flags = FLAG_IF | FLAG_IOPL | FLAG_VIF | FLAG_VIP;
    struct cpu reached = *from;
    memcpy(reached.gpr, to->gpr, sizeof(reached.gpr));
    memcpy(reached.segments, to->segments, sizeof(reached.segments));
    reached.segments[SEG_CS] = from->segments[SEG_CS];
    reached.rip = to->rip;
    reached.rflags = (from->rflags & privileged_flags) | (to->rflags & ~privileged_flags);
    reached.fpu = to->fpu;
    reached.position = to->position;
    reached.interrupt_shadow = to->interrupt_shadow;
    reached.debug_shadow = to->debug_shadow;
    reached.pending_debug = to->pending_debug;

    struct buffer expected = {0};
    struct buffer found = {0};
    cpu_save_state(&reached, &(struct codec){.version = CODEC_VERSION, .output = &expected});
    cpu_save_state(to, &(struct codec){.version = CODEC_VERSION, .output = &found});
    bool is_same = memcmp(expected.data, found.data, found.size) == 0;
    buffer_free(&expected);
    buffer_free(&found);
    return is_same;
}

void cpu_restore_leap(struct cpu *cpu, struct codec *codec)
{
    struct cpu copy = *cpu;
    code_cpu(codec, &copy);
    struct position next = {cpu->position.branches + 1, 0};
    codec_require(codec, position_equal(copy.position, next), "position");
    codec_require(codec, dialect_applies(cpu), "privilege level");
    codec_require(codec, !codec->impossible && is_within_reach(cpu, &copy), "change to the system");
    adopt(cpu, &copy, codec);
    if (cpu->direct) {
        direct_note_forced_count(cpu->direct);
    }
}

const uint64_t *cpu_drifted_pages(const struct cpu *cpu)
{
    return cpu->mmu->tlb.written;
}

void cpu_collect_written_pages(struct cpu *cpu, uint64_t *pages)
{
    tlb_collect_written(&cpu->mmu->tlb, pages);
    if (cpu->direct) {
        direct_collect_written(cpu->direct, pages);
    }
}

void cpu_announce_writes(struct cpu *cpu, void (*announce)(void *context, uint64_t page),
                         void *context)
{
    cpu->mmu->tlb.before_first_write = announce;
    cpu->mmu->tlb.first_write_context = context;
}
