add_library(canopy_keys INTERFACE)
target_link_libraries(canopy_keys INTERFACE
  canopy_common canopy_engine absl::flat_hash_map absl::synchronization)
add_library(canopy_key_commands INTERFACE)
