recount_unit_test(stores_objects SOURCES test_objects.c LIBRARIES stores)
recount_unit_test(stores_http SOURCES test_http.c LIBRARIES stores)
recount_unit_test(stores_hanging SOURCES test_hanging.c LIBRARIES stores)
target_compile_definitions(stores_hanging
  PRIVATE RECORDING="${PROJECT_SOURCE_DIR}/tests/compat/sealed/segments.rec")
foreach(function fsync opendir file_read_some watchdog_create)
  target_link_options(stores_hanging PRIVATE LINKER:--wrap=${function})
endforeach()
