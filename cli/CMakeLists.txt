pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(YARA REQUIRED IMPORTED_TARGET yara)

# The assembler embeds the sources of the HTML report.
file(GLOB page_sources graph/page/*)
set_source_files_properties(graph/page.S PROPERTIES OBJECT_DEPENDS "${page_sources}")

# Everything but main() is a library, for the unit tests.
recount_layer(cli
  analysis.c
  calls/commands.c
  calls/filter.c
  calls/printer.c
  collection.c
  command.c
  confine.c
  console.c
  custody.c
  cut.c
  debug.c
  destination.c
  detect.c
  detect/archive.c
  detect/rules.c
  disk_option.c
  doctor.c
  engine.c
  export.c
  export/asciicast.c
  export/changes.c
  export/console.c
  export/core.c
  export/disk.c
  export/file.c
  export/memory.c
  export/memory_image.c
  export/memory_process.c
  export/memory_sealed.c
  export/memory_selection.c
  export/moment.c
  export/pcap.c
  export/running.c
  export/sessions.c
  export/symbols.c
  export/timeline.c
  export/timesketch.c
  export/vmcore.c
  follow.c
  generate/completion.c
  generate/generate.c
  generate/man.c
  graph/caption.c
  graph/dot.c
  graph/fold.c
  graph/graphviz.c
  graph/html.c
  graph/page.S
  graph/page_data.c
  graph/prov.c
  info.c
  janitor.c
  jobs.c
  jobs/foreman.c
  jobs/given_parts.c
  jobs/pool.c
  jobs/post.c
  keygen.c
  keyring.c
  linux_os.c
  live.c
  log.c
  net_option.c
  operation.c
  options.c
  output.c
  peer_list.c
  placement.c
  position.c
  progress.c
  ps.c
  ps/biography.c
  ps/history.c
  ps/json.c
  ps/modules.c
  ps/orphans.c
  ps/processes.c
  ps/text.c
  ps/words.c
  pull.c
  push.c
  reading.c
  record.c
  remote.c
  replay.c
  resume.c
  run.c
  sealing.c
  segment_list.c
  ship.c
  span_option.c
  status.c
  stop.c
  store_file.c
  trace.c
  trace_follow.c
  trace_jsonl.c
  trace_machines.c
  trace_question.c
  trace_text.c
  trace_words.c
  unseal.c
  verify.c
)
target_compile_definitions(cli PUBLIC RECOUNT_VERSION="${PROJECT_VERSION}")
target_link_libraries(cli
  PUBLIC base machine proto stores recorder replayer analyzers PkgConfig::JANSSON
  PRIVATE PkgConfig::SODIUM PkgConfig::XXHASH PkgConfig::YARA
)

add_executable(recount main.c)
target_link_libraries(recount PRIVATE cli)
set_target_properties(recount PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS recount)
