canopy_test(client_test
  SOURCES
    channel_test.cc
    client_test.cc
    fake_server.cc
    retry_test.cc
  LIBRARIES canopy_client canopy_proto)

# Run by tests/e2e/test_replicas.py.
add_executable(steady_load steady_load.cc)
target_link_libraries(steady_load PRIVATE canopy_client canopy_openssl_key absl::str_format)
set_target_properties(steady_load PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/testbin")
add_dependencies(tests steady_load)

# Never built here: it gives the linter the example's flags. A test builds the example for real.
configure_file("${PROJECT_SOURCE_DIR}/client/client.h" include/canopy/client.h COPYONLY)
add_executable(sign_receipts "${PROJECT_SOURCE_DIR}/examples/cpp/sign_receipts.cc")
target_include_directories(sign_receipts PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include")
target_link_libraries(sign_receipts PRIVATE canopy_client)
