pkg_check_modules(BLOCKS REQUIRED IMPORTED_TARGET liblz4 libxxhash)

recount_layer(replayer
  block_store.c
  block_tree.c
  cache.c
  disk_history.c
  disk_view.c
  disks.c
  door.c
  handover.c
  hooks.c
  inspect.c
  replay.c
  seek.c
  snapshot.c
  timeline.c
)
# Private, so that an analyzer that includes a header of the machine fails to build.
target_link_libraries(replayer PUBLIC base PRIVATE machine proto PkgConfig::BLOCKS)
# A cache of checkpoints is good for one build only.
target_link_options(replayer INTERFACE LINKER:--build-id)
