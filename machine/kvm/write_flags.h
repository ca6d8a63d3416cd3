/*
 * Undefined flags must read as 0, but the host leaves in them what it likes. The translator keeps
 * track of that debt. It is paid inline only before the flags are read or reach a label, and
 * otherwise by C, from the site where translated code stops.
 */
#pragma once

#include "machine/kvm/writer.h"

#define NO_DEBT ((struct flag_debt){.shift_kind = NO_SHIFT})

/* Fills the frame's table. */
void debt_prepare(struct kvm_frame *frame);

/* The host's status flags, as the guest sees them. */
uint64_t debt_apply(struct flag_debt debt, const struct kvm_frame *frame, uint64_t rflags);

/* Makes the `live` flags right. */
void write_settlement(struct writer *w, uint16_t live);

/* Bracket the current instruction. The first comes before its site. */
void write_flags_before(struct writer *w);
void write_flags_after(struct writer *w);

/* Call after the host's instruction, while HOME_OF_RCX still has the old value. */
void write_shift_count(struct writer *w);

/* Bracket code that changes the flags. It may use neither rax nor the frame's `held`. */
void write_flags_save(struct writer *w);
void write_flags_restore(struct writer *w);
