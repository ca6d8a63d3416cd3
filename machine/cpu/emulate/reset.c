#include "machine/cpu/emulate/emulate.h"

#include "machine/cpu/emulate/descriptor.h"

#include <string.h>

#define PAT_AT_RESET UINT64_C(0x0007040600070406)
#define MISC_ENABLE_FAST_STRINGS BIT(0)
#define MISC_ENABLE_NO_BRANCH_TRACE BIT(11)
#define MISC_ENABLE_NO_EVENT_SAMPLING BIT(12)

static void reset_segments(struct cpu *cpu, const struct cpu_entry *entry)
{
    for (unsigned i = 0; i < SEG_COUNT; i++) {
        cpu->segments[i] = descriptor_flat_data(entry->data_selector, 0);
    }
    cpu->segments[SEG_CS] = descriptor_flat_code(entry->code_selector, 0, SEGMENT_LONG);
    cpu->cpl = 0;
    cpu->ldt = (struct segment){0};
    cpu->tr = (struct segment){0};
    cpu->gdt = (struct descriptor_table){.base = entry->gdt_base, .limit = entry->gdt_limit};
    cpu->idt = (struct descriptor_table){0};
}

static void reset_system_registers(struct cpu *cpu, const struct cpu_entry *entry)
{
    cpu->cr0 = CR0_PE | CR0_MP | CR0_ET | CR0_NE | CR0_WP | CR0_AM | CR0_PG;
    cpu->cr2 = 0;
    cpu->cr3 = entry->page_table;
    cpu->cr4 = CR4_PAE;
    cpu->efer = EFER_LME | EFER_LMA;
    cpu->xcr0 = XCR0_X87;
    memset(cpu->dr, 0, sizeof(cpu->dr));
    cpu->dr6 = DR6_FIXED;
    cpu->dr7 = DR7_FIXED;
    cpu->msrs = (struct msrs){
        .pat = PAT_AT_RESET,
        .misc_enable =
            MISC_ENABLE_FAST_STRINGS | MISC_ENABLE_NO_BRANCH_TRACE | MISC_ENABLE_NO_EVENT_SAMPLING,
    };
}

void emulate_reset(struct cpu *cpu, const struct cpu_entry *entry)
{
    memset(cpu->gpr, 0, sizeof(cpu->gpr));
    cpu->gpr[RSP] = entry->rsp;
    cpu->gpr[RSI] = entry->rsi;
    cpu->rip = entry->rip;
    cpu->rflags = FLAG_FIXED;
    reset_segments(cpu, entry);
    reset_system_registers(cpu, entry);
}
