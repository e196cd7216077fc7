canopy_test(gpu_test
  SOURCES
    batch_test.cc
    conformance_test.cc
    policy_test.cc
  LIBRARIES canopy_conformance canopy_cpu canopy_gpu)
