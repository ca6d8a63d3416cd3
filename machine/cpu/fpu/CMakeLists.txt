pkg_check_modules(MPFR REQUIRED IMPORTED_TARGET GLOBAL mpfr)
target_link_libraries(machine PRIVATE PkgConfig::MPFR)

target_sources(machine PRIVATE
  control.c
  environment.c
  exact.c
  extended.c
  fpu.c
  masked.c
  simd.c
  transcendental.c
  x87.c
  xsave.c
)
