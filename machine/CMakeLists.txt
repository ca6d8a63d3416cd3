recount_layer(machine
  ram.c
)
target_link_libraries(machine PUBLIC base)

add_subdirectory(cpu)
