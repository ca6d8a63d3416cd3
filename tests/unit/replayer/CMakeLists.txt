recount_unit_test(test_replay
  SOURCES guest.S test_replay.c
  LIBRARIES recorder replayer recording_test_support
)
