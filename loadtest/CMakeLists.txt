add_library(canopy_openssl_key STATIC openssl_key.cc)
target_link_libraries(canopy_openssl_key PUBLIC canopy_slhdsa)

# The parts of canopy-load that need no server.
add_library(canopy_load_core STATIC
  load_histogram.cc
  load_html.cc
  load_plot.cc
  load_recorder.cc
  load_report.cc
  load_run.cc
  load_sweep.cc
  load_workload.cc
)
target_link_libraries(canopy_load_core
  PUBLIC absl::statusor absl::time
  PRIVATE absl::status_macros absl::str_format nlohmann_json::nlohmann_json)

add_executable(canopy-load
  load_call.cc
  load_driver.cc
  load_main.cc
  load_options.cc
  load_signatures.cc
)
target_link_libraries(canopy-load PRIVATE
  canopy_client canopy_client_flags canopy_common canopy_heap canopy_load_core canopy_openssl_key
  canopy_proto CLI11::CLI11)

add_executable(canopy-bench
  bench_callers.cc
  bench_gpu.cc
  bench_main.cc
  bench_reference.cc
  bench_report.cc
  bench_suite.cc
  bench_timer.cc
)
target_link_libraries(canopy-bench PRIVATE
  canopy_cpu canopy_gpu canopy_openssl_key
  absl::algorithm_container absl::str_format CLI11::CLI11 nlohmann_json::nlohmann_json)
