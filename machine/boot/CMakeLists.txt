pkg_check_modules(BOOT_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libelf)
target_link_libraries(machine PRIVATE PkgConfig::BOOT_LIBRARIES)
target_sources(machine PRIVATE
  acpi.c
  aml.c
  boot.c
  dsdt.c
  kernel.c
)
