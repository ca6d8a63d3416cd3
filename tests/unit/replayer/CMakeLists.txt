recount_unit_test(test_replay
  SOURCES guest.S record_guest.c test_replay.c
  LIBRARIES recorder replayer recording_test_support
)

pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
add_library(straight_run STATIC splice.c straight_run.c)
target_link_libraries(straight_run PUBLIC replayer machine recording_test_support PkgConfig::XXHASH)
target_compile_definitions(straight_run PUBLIC
  RECORDING="${PROJECT_SOURCE_DIR}/tests/compat/v1/guest.rec")

recount_unit_test(test_seek SOURCES test_seek.c LIBRARIES straight_run)
recount_unit_test(test_cache SOURCES test_cache.c LIBRARIES straight_run)
recount_unit_test(test_boundaries SOURCES test_boundaries.c LIBRARIES straight_run)
recount_unit_test(test_sights SOURCES test_sights.c LIBRARIES straight_run)
recount_unit_test(test_forged_parts SOURCES test_forged_parts.c LIBRARIES straight_run)

recount_unit_test(test_parts
  SOURCES observer.c record_guest.c test_parts.c
  LIBRARIES recorder straight_run
)
# A guest takes none of the flags of host programs, such as sanitizers.
set(guests ${PROJECT_SOURCE_DIR}/tests/guest)
add_custom_command(
  OUTPUT scribbler
  DEPENDS scribbler.S scribbler.h ${guests}/bare_pc.inc
  COMMAND ${CMAKE_C_COMPILER} -nostdlib -static -no-pie -Wl,-Ttext-segment=0x200000 -I${guests}
          ${CMAKE_CURRENT_SOURCE_DIR}/scribbler.S -o scribbler)
target_sources(test_parts PRIVATE scribbler)
target_compile_definitions(test_parts PRIVATE
  SCRIBBLER="${CMAKE_CURRENT_BINARY_DIR}/scribbler"
  DIRECT_RECORDING="${PROJECT_SOURCE_DIR}/tests/compat/v2/direct.rec")

recount_unit_test(test_gdb_packets
  SOURCES test_gdb_packets.c
  LIBRARIES replayer recording_test_support
)
target_compile_definitions(test_gdb_packets
  PRIVATE RECORDING="${PROJECT_SOURCE_DIR}/tests/compat/v1/guest.rec")

recount_unit_test(test_peers SOURCES test_peers.c LIBRARIES replayer recording_test_support)
target_compile_definitions(test_peers PRIVATE KEPT="${PROJECT_SOURCE_DIR}/tests/compat/v2")
