# The guest programs, linked into one flat image of the guest's initial memory.
add_executable(behaviour_guest
  guest/runtime.S
  guest/coherence.S
  guest/compatibility.S
  guest/debug.S
  guest/devices.S
  guest/exceptions.S
  guest/integer.S
  guest/interrupts.S
  guest/observed.S
  guest/paging.S
  guest/positions.S
  guest/privilege.S
  guest/registers.S
  guest/segments.S
  guest/self_modifying.S
  guest/storm.S
  guest/strings.S
)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/guest/image.ld)
set_target_properties(behaviour_guest PROPERTIES
  COMPILE_OPTIONS ""
  LINK_OPTIONS "-nostdlib;-static;-Wl,--build-id=none;-T;${script}"
  LINK_DEPENDS ${script}
)

recount_unit_test(cpu_behaviour SOURCES test_behaviour.c pc.c image.c LIBRARIES machine)
recount_unit_test(cpu_observers SOURCES test_observers.c pc.c image.c LIBRARIES machine)
recount_unit_test(cpu_model SOURCES test_model.c LIBRARIES machine)
foreach(test cpu_behaviour cpu_observers)
  add_dependencies(${test} behaviour_guest)
  target_compile_definitions(${test} PRIVATE IMAGE_PATH="$<TARGET_FILE:behaviour_guest>")
endforeach()
