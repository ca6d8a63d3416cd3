find_library(ZYDIS_LIBRARY Zydis REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
target_link_libraries(machine PRIVATE ${ZYDIS_LIBRARY} PkgConfig::XXHASH)

add_subdirectory(emulate)
add_subdirectory(fpu)
