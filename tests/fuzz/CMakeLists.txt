# Only scripts/fuzz builds these. Other builds describe them, for clang-tidy.
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
pkg_check_modules(BPF REQUIRED IMPORTED_TARGET libbpf)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

function(recount_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(fuzz_${name} fuzz_${name}.c ${arg_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

recount_fuzzer(image LIBRARIES recorder)
recount_fuzzer(kernel LIBRARIES machine_rig proto)
recount_fuzzer(recording LIBRARIES replayer proto PkgConfig::ZSTD)
recount_fuzzer(structures LIBRARIES analyzers)
recount_fuzzer(symbols LIBRARIES analyzers)
recount_fuzzer(translator SOURCES prologue.S LIBRARIES machine)
recount_fuzzer(virtio LIBRARIES machine_rig)

foreach(read get get_member read read_list read_pointer try_read)
  target_link_options(fuzz_structures PRIVATE LINKER:--wrap=kernel_${read})
endforeach()
target_link_options(fuzz_structures PRIVATE LINKER:--wrap=replay_read_physical)

add_executable(fuzz_seeds seeds.c ../cpu/behaviour/noise.c)
target_include_directories(fuzz_seeds PRIVATE ../cpu/behaviour)
target_link_libraries(fuzz_seeds PRIVATE kallsyms_image machine proto PkgConfig::BPF)
