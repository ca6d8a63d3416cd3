pkg_check_modules(MPFR REQUIRED IMPORTED_TARGET GLOBAL mpfr)
target_link_libraries(machine PRIVATE PkgConfig::MPFR)

target_sources(machine PRIVATE
  arithmetic.c
  control.c
  convert.c
  environment.c
  exact.c
  extended.c
  fpu.c
  host.c
  masked.c
  simd.c
  software.c
  transcendental.c
  transfer.c
  x87.c
  xsave.c
)
