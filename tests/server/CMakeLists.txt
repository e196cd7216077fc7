add_subdirectory(keys)
add_subdirectory(access)
add_subdirectory(batch)
add_subdirectory(rpc)

canopy_test(server_test
  SOURCES server_test.cc
  LIBRARIES canopy_cpu canopy_grpc_protocols canopy_proto canopy_server canopy_test_support)
