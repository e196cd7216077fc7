canopy_test(keys_test
  SOURCES audit_log_test.cc callers_test.cc key_ring_test.cc
  LIBRARIES canopy_access canopy_cpu)

add_library(interrupt MODULE interrupt.cc)
set_target_properties(interrupt PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/testbin")
add_dependencies(tests interrupt)
