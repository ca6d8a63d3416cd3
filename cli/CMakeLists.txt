pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

# Everything but main() is a library, for the unit tests.
recount_layer(cli
  collection.c
  command.c
  confine.c
  debug.c
  doctor.c
  engine.c
  info.c
  janitor.c
  linux_os.c
  live.c
  log.c
  net_option.c
  options.c
  output.c
  position.c
  progress.c
  reading.c
  record.c
  replay.c
  resume.c
  run.c
  store_file.c
  trace.c
  trace_jsonl.c
  trace_question.c
  trace_text.c
  trace_words.c
  verify.c
)
target_compile_definitions(cli PUBLIC RECOUNT_VERSION="${PROJECT_VERSION}")
target_link_libraries(cli PUBLIC base machine proto recorder replayer analyzers PkgConfig::JANSSON)
target_link_libraries(cli PRIVATE PkgConfig::XXHASH)

add_executable(recount main.c)
target_link_libraries(recount PRIVATE cli)
set_target_properties(recount PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS recount)
