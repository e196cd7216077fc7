add_library(canopy_reload STATIC
  file_watch.cc
  reloader.cc
)
target_link_libraries(canopy_reload PUBLIC
  absl::flat_hash_map absl::flat_hash_set absl::status absl::synchronization Threads::Threads)
