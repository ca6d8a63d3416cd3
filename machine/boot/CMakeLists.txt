pkg_check_modules(BOOT_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL
  libelf liblz4 liblzma libzstd zlib)
target_link_libraries(machine PRIVATE PkgConfig::BOOT_LIBRARIES)
target_sources(machine PRIVATE
  acpi.c
  aml.c
  boot.c
  cpio.c
  dsdt.c
  initrd.c
  kernel.c
  unpack.c
)
