add_library(mirror_rig OBJECT rig.c)
target_link_libraries(mirror_rig PUBLIC machine PkgConfig::CMOCKA)

recount_unit_test(mirror_cases SOURCES test_cases.c LIBRARIES mirror_rig)
recount_unit_test(mirror_random
  SOURCES test_random.c ../../cpu/differential/random.c
  LIBRARIES mirror_rig PkgConfig::XXHASH
)
