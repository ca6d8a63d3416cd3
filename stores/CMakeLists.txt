pkg_check_modules(CURL REQUIRED libcurl>=7.87)
pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET expat)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

recount_layer(stores
  delivery.c
  directory.c
  fetch.c
  fetch_cache.c
  fetch_protocol.c
  fetch_serve.c
  http.c
  inventory.c
  object.c
  push.c
  s3.c
  s3_address.c
  s3_reply.c
  ship.c
  spool.c
  store.c
  stored.c
  watchdog.c
)
# libcurl is not linked: http.c loads it.
target_include_directories(stores SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(stores
  PUBLIC base proto
  PRIVATE PkgConfig::EXPAT PkgConfig::SODIUM PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS}
)
