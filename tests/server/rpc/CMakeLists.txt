canopy_test(rpc_test
  SOURCES
    admission_test.cc
    wire_test.cc
  LIBRARIES canopy_proto canopy_service)
