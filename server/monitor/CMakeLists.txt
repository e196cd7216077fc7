pkg_check_modules(libevent REQUIRED IMPORTED_TARGET libevent_core libevent_extra libevent_pthreads)

add_library(canopy_monitor STATIC
  http_server.cc
  metrics.cc
)
target_link_libraries(canopy_monitor
  PUBLIC absl::statusor absl::time prometheus-cpp::core
  PRIVATE PkgConfig::libevent Threads::Threads)
