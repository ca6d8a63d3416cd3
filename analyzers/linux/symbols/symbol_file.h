/* A kernel's symbols in the form that debuggers and binutils read. */
#pragma once

#include "analyzers/linux/kernel.h"
#include "base/buffer.h"

/*
 * Fills the empty `file` with an ELF file that describes the kernel, which must have started, and
 * the modules that are loaded now. It has symbols with sizes, at this boot's addresses, and unwind
 * tables, but no code. Its one segment starts at `_text`.
 */
void symbol_file_build(const struct kernel *kernel, struct buffer *file);
