target_sources(machine PRIVATE
  assembler.c
  code_cache.c
  emit_branch.c
  emit_copy.c
  emit_flags.c
  emit_integer.c
  emit_memory.c
  emit_registers.c
  emit_stack.c
  engine.c
  runtime.c
  sharing.c
  thunks.c
  translate.c
  translation.c
  units.c
)
