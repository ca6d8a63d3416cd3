target_sources(machine PRIVATE
  operand.c
)
