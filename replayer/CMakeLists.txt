pkg_check_modules(BLOCKS REQUIRED IMPORTED_TARGET liblz4 libxxhash)

recount_layer(replayer
  auditing.c
  block_store.c
  block_tree.c
  boundary.c
  cache.c
  cut.c
  disk_history.c
  disk_view.c
  disks.c
  door.c
  follow.c
  frame_spool.c
  gdb/backwards.c
  gdb/commands.c
  gdb/control.c
  gdb/fields.c
  gdb/files.c
  gdb/forwards.c
  gdb/link.c
  gdb/monitor.c
  gdb/motion.c
  gdb/objects.c
  gdb/points.c
  gdb/registers.c
  gdb/resuming.c
  gdb/server.c
  gdb/session.c
  gdb/transport.c
  handover.c
  hooks.c
  inspect.c
  merge.c
  peers.c
  ram_ledger.c
  replay.c
  rounds.c
  scout.c
  seek.c
  sights.c
  snapshot.c
  spare_frames.c
  timeline.c
)
# Private, so that an analyzer that includes a header of the machine fails to build.
target_link_libraries(replayer PUBLIC base PRIVATE machine proto PkgConfig::BLOCKS)
# A cache of checkpoints is good for one build only.
target_link_options(replayer INTERFACE LINKER:--build-id)
install(FILES gdb/recount.gdb DESTINATION share/recount)
