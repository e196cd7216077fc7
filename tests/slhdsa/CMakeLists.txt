canopy_test(hash_test SOURCES hash_test.cc LIBRARIES canopy_slhdsa)
