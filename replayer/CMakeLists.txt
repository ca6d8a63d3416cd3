recount_layer(replayer
  disk_view.c
  disks.c
  door.c
  hooks.c
  inspect.c
  replay.c
)
# Private, so that an analyzer that includes a header of the machine fails to build.
target_link_libraries(replayer PUBLIC base PRIVATE machine proto)
