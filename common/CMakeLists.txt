add_library(canopy_common STATIC
  data_folder.cc
  files.cc
)
target_link_libraries(canopy_common PUBLIC canopy_slhdsa)
