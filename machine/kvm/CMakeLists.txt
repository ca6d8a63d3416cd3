target_sources(machine PRIVATE
  mirror.c
  mirror_frames.c
  mirror_tables.c
  page_tables.c
  vm.c
  vm_descriptors.c
  vm_device.c
  vm_stubs.S
)
