canopy_test(load_test SOURCES load_test.cc LIBRARIES canopy_load_core)
