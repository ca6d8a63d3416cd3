foreach(name test_back_ends test_log_growth test_timekeeper)
  recount_unit_test(${name} SOURCES ${name}.c LIBRARIES recorder recording_test_support)
endforeach()
