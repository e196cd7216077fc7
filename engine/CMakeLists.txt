add_library(canopy_engine INTERFACE)
target_link_libraries(canopy_engine INTERFACE canopy_slhdsa absl::time)
