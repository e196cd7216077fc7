canopy_test(batch_test
  SOURCES
    batch_queue_test.cc
    batcher_test.cc
  LIBRARIES canopy_batch)
