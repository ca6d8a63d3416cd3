pkg_check_modules(BPF REQUIRED IMPORTED_TARGET libbpf)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

# The names of system calls, as array initializers, from the kernel's user-space headers.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
foreach(bits 32 64)
  find_file(UNISTD_${bits} asm/unistd_${bits}.h REQUIRED)
  file(STRINGS ${UNISTD_${bits}} names REGEX "^#define __NR_")
  list(TRANSFORM names REPLACE "^#define __NR_([a-z0-9_]+) ([0-9]+).*" "[\\2] = \"\\1\",\n")
  list(JOIN names "" names)
  file(CONFIGURE OUTPUT ${generated}/syscall_names_${bits}.inc CONTENT "${names}")
endforeach()

recount_layer(analyzers
  diffusion/answer.c
  diffusion/arena.c
  diffusion/catalog.c
  diffusion/declassification.c
  diffusion/diffusion.c
  diffusion/filter.c
  diffusion/findings.c
  diffusion/fleet.c
  diffusion/joins.c
  diffusion/memory.c
  diffusion/merge.c
  diffusion/propagation.c
  diffusion/sockets.c
  diffusion/subject.c
  diffusion/suggestions.c
  diffusion/timeline.c
  diffusion/vigil.c
  linux/activity/activity.c
  linux/activity/calls.c
  linux/activity/copies.c
  linux/activity/disks.c
  linux/activity/files.c
  linux/activity/gaps.c
  linux/activity/inspection.c
  linux/activity/inventory.c
  linux/activity/memory.c
  linux/activity/metadata.c
  linux/activity/names.c
  linux/activity/passages.c
  linux/activity/processes.c
  linux/activity/queues.c
  linux/activity/requests.c
  linux/activity/rings.c
  linux/activity/rules.c
  linux/activity/sockets.c
  linux/activity/standing.c
  linux/activity/standing_calls.c
  linux/activity/standing_rings.c
  linux/activity/standing_sockets.c
  linux/activity/standing_tasks.c
  linux/activity/stream.c
  linux/activity/transfers.c
  linux/boots.c
  linux/calls/constants.c
  linux/calls/decoder.c
  linux/calls/files.c
  linux/calls/imports.c
  linux/calls/library_call_table.c
  linux/calls/library_calls.c
  linux/calls/processes.c
  linux/calls/prototypes.c
  linux/calls/signals.c
  linux/calls/sockets.c
  linux/calls/system_call_table.c
  linux/calls/system_calls.c
  linux/calls/text.c
  linux/calls/tracees.c
  linux/changes/attributes.c
  linux/changes/changes.c
  linux/changes/entries.c
  linux/changes/writes.c
  linux/connections.c
  linux/content/block_device.c
  linux/content/ext4.c
  linux/content/inode.c
  linux/content/listing.c
  linux/content/page_cache.c
  linux/content/path.c
  linux/content/peek.c
  linux/detection/code.c
  linux/detection/detection.c
  linux/detection/guard.c
  linux/detection/modules.c
  linux/detection/origins.c
  linux/detection/privileges.c
  linux/detection/report.c
  linux/detection/tasks.c
  linux/detection/watch.c
  linux/elf_core.c
  linux/fit.c
  linux/frames.c
  linux/kallsyms.c
  linux/kernel.c
  linux/layout.c
  linux/monitor.c
  linux/net.c
  linux/pages/free_pages.c
  linux/pages/own_pages.c
  linux/pages/page_array.c
  linux/pages/page_set.c
  linux/placement.c
  linux/probes.c
  linux/process/arguments.c
  linux/process/core.c
  linux/process/core_notes.c
  linux/process/descriptors.c
  linux/process/history.c
  linux/process/inspector.c
  linux/process/life.c
  linux/process/mappings.c
  linux/process/orphans.c
  linux/process/process.c
  linux/process/program.c
  linux/process/search.c
  linux/process/status.c
  linux/process/system.c
  linux/process/user_memory.c
  linux/process/user_state.c
  linux/process/users.c
  linux/symbols/elf_writer.c
  linux/symbols/isf.c
  linux/symbols/isf_types.c
  linux/symbols/modules.c
  linux/symbols/orc.c
  linux/symbols/symbol_file.c
  linux/syscalls.c
  linux/task.c
  linux/tcp_table.c
  linux/terminals.c
  linux/types.c
  linux/vfs.c
  map.c
  network/matching.c
  network/packet.c
  network/traffic.c
  store/database.c
  store/messages.c
  store/player.c
  store/schema.c
  store/seal.c
  store/store.c
  store/writer.c
)
target_include_directories(analyzers PRIVATE ${generated})
target_link_libraries(analyzers
  PUBLIC base replayer
  PRIVATE PkgConfig::BPF PkgConfig::EXT2FS PkgConfig::SODIUM PkgConfig::SQLITE PkgConfig::XXHASH ${ZYDIS_LIBRARY}
)
