add_executable(seek_probe seek_probe.c)
target_link_libraries(seek_probe PRIVATE replayer machine proto)
set_target_properties(seek_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
