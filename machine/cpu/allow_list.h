/* The wall between guest and host: which instructions exist in the model, and how each is run. */
#pragma once

#include "machine/cpu/insn.h"

/*
 * The form of an instruction whose operands are already in `insn`, or FORM_FORBIDDEN. It goes by
 * the mnemonic, the extension that the encoding belongs to, and the kinds and sizes of operands.
 */
enum form allow_list_classify(const struct insn *insn, ZydisISASet extension,
                              struct cpu_model model);
