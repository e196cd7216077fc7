canopy_test(engine_test
  SOURCES cache_plan_test.cc cache_test.cc engine_test.cc gather_test.cc release_test.cc
  LIBRARIES canopy_test_support canopy_cpu)
