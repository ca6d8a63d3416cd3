recount_unit_test(base_basics SOURCES test_basics.c LIBRARIES base)
recount_unit_test(base_isolate SOURCES test_isolate.c LIBRARIES base)
recount_unit_test(base_privileges SOURCES test_privileges.c LIBRARIES base)
recount_unit_test(base_sandbox SOURCES test_sandbox.c LIBRARIES base Threads::Threads)
